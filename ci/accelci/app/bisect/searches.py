"""The searches: over commits, over an axis's values, and over the tests that ran earlier."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from accelci.app.bisect import commits, metric
from accelci.app.bisect.one_round import Job
from accelci.app.bisect.record import search_record
from accelci.app.bisect.request import Request, value_of
from accelci.app.bisect.trials import Candidates, TrialRunner
from accelci.app.checkouts import Checkouts, commit_of
from accelci.backends.base import digest_of
from accelci.config.host import load_host_settings
from accelci.culprits.answer import Answer
from accelci.culprits.belief import Tally, total
from accelci.culprits.order import candidate_for, find_polluters, places_in
from accelci.culprits.search import Finding, search
from accelci.errors import UsageError
from accelci.names import did_you_mean
from accelci.report.suspects import command_line
from accelci.report.text import place, plural

_NAMED = 10


def find_culprit(request: Request) -> Answer:
    load_host_settings()  # refuses a bad file before anything is checked out
    return _by_order(request) if request.order else _by_axis(request) if request.axis else _by_commit(request)


@contextlib.contextmanager
def _trials(request: Request, candidates: Candidates, *what: object) -> Iterator[TrialRunner]:
    """`what` tells this search from others, so that only the same one goes on from its record."""
    cells = [
        (cell.name, cell.suite.model_dump(), cell.runner.model_dump()) for cell in candidates.planned.plan.selected
    ]
    key = digest_of(request.test, request.metric, candidates.planned.plan.trusted_ref, cells, *what)
    with search_record(key, request.test) as record:
        yield (metric.MetricTrials if request.metric else TrialRunner)(request, candidates, record)


def _if_card(trials: TrialRunner, candidate: str, other_end: str) -> Answer | None:
    if not (suspect := trials.check_cards(candidate, other_end)):
        return None
    where, there, elsewhere, probability = suspect
    what = "host" if not where.devices else "card" if len(where.devices) == 1 else "group of cards"
    summary = (
        f"The cause is the {what} {place(*where)}: the test has failed {there.failed} of {sum(there)} trials there, "
        f"and none of {sum(elsewhere)} elsewhere. `accelci quarantine` takes a card out of use."
    )
    return Answer(summary=summary, confidence=probability, host=where.host, devices=where.devices)


def _without_culprit(found: Finding, line: Sequence[str], trials: TrialRunner, ends: tuple[str, str]) -> Answer:
    """`ends` word the good end and the bad one."""
    suspects, noun = tuple(line[found.good + 1 : found.bad + 1]), trials.candidates.noun
    good, bad = (trials.tally(line[end]) or Tally() for end in (0, -1))
    span = f"{plural(len(suspects), noun)} from {trials.candidates.name(suspects[0])} to "
    span = span + trials.candidates.name(suspects[-1]) if suspects[1:] else trials.candidates.name(suspects[0])
    match found.ending:
        case "never_fails" | "no_change" if trials.candidates.planned.plan.selection.against:
            summary = f"No culprit: the metric is not measurably worse {ends[1]}."
        case "range":
            summary = f"The culprit is one of the {span}. All but the last cannot be tested."
        case "always_fails":
            summary = f"No culprit: the test fails {ends[0]} too, in all {sum(good)} trials."
        case "never_fails":
            summary = f"No culprit: the test passes {ends[1]}, in all {sum(bad)} trials."
        case "no_change":
            rates = f"{good.failed} of {sum(good)} trials {ends[0]}, and {bad.failed} of {sum(bad)} {ends[1]}"
            summary = f"No culprit: the test is no worse than it was. It has failed {rates}."
        case "end_untestable":
            at = -1 if trials.tally(line[-1]) is None else 0
            summary = (
                f"No search is possible, since there is no evidence {ends[at]}: {trials.no_evidence(line[at])[-1]}"
            )
        case _:
            summary = f"The search has stopped, since {trials.stopped.rstrip('.')}. The same command goes on with it."
            summary += f" In question so far: {span}." if found.confidence > 0.5 else ""
    in_question = found.ending in ("range", "undecided") and found.confidence > 0.5
    confidence = found.confidence if in_question or found.ending != "undecided" else 0.0
    return Answer(summary=summary, confidence=confidence, suspects=suspects if in_question else ())


def _by_commit(request: Request) -> Answer:
    cell = request.chosen_cell
    planned = request.planned(cell)
    with Checkouts(request.workspace, cell.suite.source) as checkouts:
        top, bad = checkouts.top, commit_of(checkouts.top, request.bad or "HEAD", "--bad")
        if request.workspace.trusted_ref is None:
            request.check_trust(bad)
            commits.check_trusted(top, bad)
        past = commits.past_results(planned.info, cell.name, request.failure.test if request.failure else request.test)
        good = commit_of(top, request.good, "--good") if request.good else commits.last_pass(top, past, bad)
        line = commits.first_parents(top, good, bad)
        if request.metric:
            planned, past = metric.against(request, planned, good), []
        request.say(f"{cell.name}: searching {plural(len(line) - 1, 'commit')} from {good[:12]} to {bad[:12]}")
        if not request.bad and request.workspace.revision.dirty:
            request.say("your uncommitted edits to the source are no part of any trial")

        def job(commit: str) -> Job:
            return Job(candidate=commit, cells=checkouts.at(commit, own_workflow=True).moved(planned.plan).selected)

        candidates = Candidates(
            one_each=bool(request.metric),
            noun="commit",
            bad=bad,
            planned=planned,
            job=job,
            name=lambda id_: id_[:12],
            after_round=checkouts.clear,
        )
        with _trials(request, candidates, good, bad) as trials:
            if answer := _if_card(trials, bad, good):
                return trials.completed(answer, line)
            history = commits.before_the_culprit(top, past, good, trials.failure_message)
            line, found = _first_bad(top, line, trials, history)
            if found.ending != "found":
                ends = f"at --good {good[:12]}", f"at --bad {bad[:12]}"
                return trials.completed(_without_culprit(found, line, trials, ends), line)
            history = total([history, *map(trials.tally, line[: found.bad])])
            return trials.completed(_within_merges(checkouts, line, found, trials, history), line)


def _first_bad(top: Path, line: list[str], trials: TrialRunner, past: Tally) -> tuple[list[str], Finding]:
    """With the line that it was found in.

    Where the good end came in by a merge, the line begins beside it, and may have been bad from its start.
    """
    found, good = search(line, trials, past), line[0]
    if found.ending != "found" or found.good or commits.is_ancestor(top, good, line[1]):
        return line, found
    if parent := commits.parent_of(top, line[1]):
        checked = search(pair := [parent, line[1]], trials, past)
        if checked.ending == "found":
            return [*pair, *line[2:]], replace(checked, confidence=checked.confidence * found.confidence)
        if checked.ending == "undecided":
            return pair, checked
    line = [*itertools.dropwhile(lambda commit: not commits.is_ancestor(top, good, commit), line[1:])]
    return [good, *line], search([good, *line], trials, past)


def _within_merges(checkouts: Checkouts, line: list[str], found: Finding, trials: TrialRunner, past: Tally) -> Answer:
    """Goes into the culprit for as long as that is a merge. `line` grows by the commits that it finds there."""
    top, culprit, confidence = checkouts.top, line[found.bad], found.confidence
    merges: list[str] = []
    unsure: Answer | None = None
    branches = commits.branches_of(top, culprit)
    while branches and not trials.stopped:
        branch = branches.pop(0)
        line[line.index(culprit) : line.index(culprit)] = [commit for commit in branch if commit not in line]
        if (inner := search(branch, trials, past)).ending != "found":
            ends = f"at {branch[0][:12]}, where its branch began,", "at the merge"
            unsure = _without_culprit(inner, branch, trials, ends)
        elif branch[inner.bad] != culprit:
            merges.append(culprit)
            culprit, confidence, unsure = branch[inner.bad], confidence * inner.confidence, None
            branches = commits.branches_of(top, culprit)
    summary = f"The culprit is the commit {commits.described(top, culprit)}."
    summary += f" It came in with the merge {commits.described(top, merges[0])}." if merges else ""
    summary += f" It is a merge. Within it: {unsure.summary}" if unsure else ""
    suspects = unsure.suspects if unsure else ()
    return Answer(culprit=culprit, confidence=confidence, summary=summary, merges=tuple(merges), suspects=suspects)


def _by_axis(request: Request) -> Answer:
    axis, chosen, every = str(request.axis), request.chosen_cell, request.workspace.plan().cells
    if value_of(chosen, axis) is None:
        raise UsageError(f"--over: {chosen.name} has no axis {axis!r}. Choose another with --cell.")
    request.check_trust(request.workspace.revision.commit)
    peers = [cell for cell in every if cell.info.suite == chosen.info.suite and value_of(cell, axis) is not None]
    peers = [cell for cell in peers if axis == "runner" or cell.info.runner == chosen.info.runner]
    values = [*dict.fromkeys(str(value_of(cell, axis)) for cell in peers)]
    cells = {each: max((c for c in peers if value_of(c, axis) == each), key=chosen.likeness) for each in values}
    for flag, value in (("--good", request.good), ("--bad", request.bad)):
        if value and value not in cells:
            raise UsageError(f"{flag}: the axis {axis} has no value {value!r}. {did_you_mean(value, cells)}")
    first, last = values.index(request.good or values[0]), values.index(request.bad or values[-1])
    if first == last:
        raise UsageError(f"--over needs two values of {axis} as its ends, and has only {values[first]!r}.")
    line = values[first : last + 1] if first < last else values[last : first + 1][::-1]
    plans = {value: request.planned(cells[value]) for value in line}
    request.say(f"searching {plural(len(line), 'value')} of {axis}, from {line[0]} to {line[-1]}")

    def job(value: str) -> Job:
        return Job(candidate=value, cells=plans[value].plan.selected)

    candidates = Candidates(noun="value", bad=line[-1], planned=plans[line[-1]], job=job)
    with _trials(request, candidates, axis, line, request.workspace.revision.digest) as trials:
        if answer := _if_card(trials, line[-1], line[0]):
            return trials.completed(answer, line)
        if (found := search(line, trials)).ending != "found":
            ends = f"with {axis} {line[0]}", f"with {axis} {line[-1]}"
            return trials.completed(_without_culprit(found, line, trials, ends), line)
        summary = f"The culprit is {axis} {line[found.bad]}. The last good value is {line[found.good]}."
        return trials.completed(Answer(culprit=line[found.bad], confidence=found.confidence, summary=summary), line)


def _by_order(request: Request) -> Answer:
    cell, failure = request.chosen_cell, request.failure
    if cell.suite.kind != "pytest":
        raise UsageError(
            f"--order is for pytest, whose tests share a process. {cell.name} is a {cell.suite.kind} suite."
        )
    if failure is None or not (earlier := failure.tests_before()):
        raise UsageError(
            f"--order needs a run in which {request.test} has failed after other tests, and "
            f"{'that run is none' if request.run else 'finds none here. Name one with --run'}."
        )
    request.check_trust(request.workspace.revision.commit)
    planned, count = request.planned(cell, (*earlier, failure.test)), len(earlier)
    request.say(f"{cell.name}: searching the {plural(count, 'test')} before it in run {failure.run.info.id}")

    def sequence(candidate: str) -> list[str]:
        return [earlier[at] for at in places_in(candidate, count)]

    def job(candidate: str) -> Job:
        return Job(candidate=candidate, cells=planned.plan.selected, sequence=(*sequence(candidate), failure.test))

    whole, alone = candidate_for((), 0), candidate_for((), count)
    name = _in_words(sequence)
    candidates = Candidates(noun="test", bad=whole, planned=planned, job=job, name=name, one_each=True)
    with _trials(request, candidates, earlier, request.workspace.revision.digest) as trials:
        if answer := _if_card(trials, alone, whole):
            return trials.completed(answer)
        found = find_polluters(count, trials)
        polluters = tuple(earlier[at] for at in found.places)
        if not found.enough:
            first = found.places[-1] + 1 if polluters else 0
            line = [candidate_for(found.places, start) for start in range(count, first - 1, -1)]
            answer = _without_culprit(found.last, line, trials, (name(line[0]), name(line[-1])))
            suspects = tuple(earlier[count - found.last.bad : count - found.last.good]) if answer.suspects else ()
            return trials.completed(replace(answer, polluters=polluters, suspects=suspects))
        summary = f"The culprit is the test {polluters[0]}"
        summary += f", together with {' and '.join(polluters[1:_NAMED])}." if polluters[1:] else "."
        command = command_line("run", planned.info, cell.name, "--in-order", *polluters, failure.test)
        return trials.completed(
            Answer(
                culprit=polluters[0], confidence=found.confidence, summary=summary, polluters=polluters, command=command
            )
        )


def _in_words(sequence: Callable[[str], list[str]]) -> Callable[[str], str]:
    def name(candidate: str) -> str:
        tests = sequence(candidate)
        more = f" and {len(tests) - 1} more" if tests[1:] else ""
        return f"after {tests[0]}{more}" if tests else "alone"

    return name
