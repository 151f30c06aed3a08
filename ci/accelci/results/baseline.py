"""What a run is compared with: each cell's results on the base branch, from the history or from one run."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from accelci.model import FAILURES, Baseline, CellResult, Outcome, TestResult

RECORD_RUNS = 20
_CAUSE_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class Origin:
    """The run that a baseline's result comes from. Shards and narrowed runs give one baseline several."""

    commit: str | None = None
    fingerprints: str = ""
    versions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    unaccepted: Collection[str] = ()  # the tests whose new skip made it red, with no excuse


UNKNOWN = Origin()


class BaselineResult(NamedTuple):
    """A test's result in one run. `not_run` is no result."""

    outcome: Outcome
    seconds: float = 0.0
    commit: str | None = None
    cause: str = ""
    step: bool = False
    host: str = ""
    origin: Origin = UNKNOWN


@dataclass(frozen=True)
class CellBaseline:
    """One cell's results on the base branch."""

    baseline: Baseline
    latest: Mapping[str, BaselineResult]
    whole: bool  # whether a test that `latest` lacks did not exist
    versions: Mapping[str, Mapping[str, str]]
    record: Callable[[str], Sequence[BaselineResult]]  # a test's latest results, oldest first
    skips_at_times: Mapping[str, int]  # tests that were seen to, each with the number of runs for which that counts
    recently_flaky: Container[str] = ()  # tests whose flakiness is forgotten unless this run's labels keep it
    warnings: Container[str] | None = None  # the digests of its warnings; None where they were not recorded


BaselineSource = Callable[[CellResult], CellBaseline | None]


def failed_and_passed(test: TestResult) -> bool:
    """It both failed and passed: on a retry, or under `--repeat`."""
    return test.outcome == "flaky" or (
        test.outcome in FAILURES and any(attempt.outcome == "passed" for attempt in test.attempts)
    )


def baseline_result(test: TestResult, origin: Origin = UNKNOWN) -> BaselineResult:
    passes = [attempt.seconds for attempt in test.attempts if attempt.outcome == "passed"]
    seconds = passes[-1] if passes else test.attempts[-1].seconds if test.attempts else 0.0
    host = test.attempts[-1].host if test.attempts else ""
    if test.outcome == "passed":
        return BaselineResult("passed", seconds, origin.commit, "", test.step, host, origin)
    cause = test.message.strip().partition("\n")[0][:_CAUSE_CHARACTERS]
    outcome = "flaky" if failed_and_passed(test) else test.outcome
    return BaselineResult(outcome, seconds, origin.commit, cause, test.step, host, origin)
