"""The rounds of a search, and when it may stop. Whoever calls it runs the trials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from accelci.culprits.belief import Belief, Tally, total

_SURE = 0.999
_SURE_OF_NONE = {False: 0.99, True: 0.997}  # by whether it is flaky, which can hide a culprit
_SHOWN_SHARE = 0.95

Ending = Literal["found", "range", "always_fails", "never_fails", "no_change", "end_untestable", "undecided"]


class Trials(Protocol):
    """Tries candidates, and remembers what came of it."""

    @property
    def at_once(self) -> int:
        """How many trials a round should have."""

    def tally(self, candidate: str) -> Tally | None:
        """None where it cannot be tested."""

    def run(self, batch: Mapping[str, int], suspects: int | None) -> bool:
        """False where it can run no more. `suspects` is how many are left, or None in a check of the ends."""


@dataclass(frozen=True)
class Finding:
    """How a search has ended. The suspects are the candidates after `good`, up to `bad`."""

    ending: Ending
    good: int
    bad: int
    confidence: float = 0.0  # that the culprit is among them, or that there is none


def search(line: Sequence[str], trials: Trials, history: Tally = Tally()) -> Finding:  # noqa: B008
    """For the first bad candidate. The line begins with a good one, and ends with a bad one."""
    last = len(line) - 1
    while True:
        tallies = [trials.tally(candidate) for candidate in line]
        if tallies[0] is None or tallies[last] is None:
            return Finding("end_untestable", 0, last)
        belief, seen = Belief(tallies, history), total(tallies)
        if belief.no_culprit >= _SURE_OF_NONE[all(seen)]:
            ending: Ending = "never_fails" if not seen.failed else "no_change" if seen.passed else "always_fails"
            return Finding(ending, 0, last, belief.no_culprit)
        untried = [end for end in (0, last) if tallies[end] == Tally()]
        if (gap := belief.likeliest).probability >= _SURE and not untried:
            return Finding("found" if gap.bad == gap.good + 1 else "range", *gap)
        chosen, span = Counter(untried) or belief.next_trials(trials.at_once), belief.span(_SHOWN_SHARE)
        only_ends = chosen.keys() <= {0, last} and all(tally == Tally() for tally in tallies[1:last])
        if not trials.run(
            {line[at]: n for at, n in sorted(chosen.items())}, None if only_ends else span.bad - span.good
        ):
            return Finding("undecided", *span)
