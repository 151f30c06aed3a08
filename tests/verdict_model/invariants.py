"""What must hold of any verdict, however the rule is worded. Each function yields what is wrong."""

from verdict_model.rule import judge, outcome_in, unmatched_names
from verdict_model.scenario import named
from verdict_model.truth import CUT_SHORT, FAILURES

_LEAST_RETRY_CAP = 10


def unearned_green(history, name):
    """A green cell has really run all that it was asked for, on one source."""
    sessions = history.of(name)
    if len({session.source for session in history.sessions}) != 1 or not sessions:
        yield "it is not of one source"
        return
    cell, executions = sessions[0].cell, [each for session in sessions for each in session.executions]
    if all(session.early_failures or session.listing is None for session in sessions):
        yield "it was never built and listed without a failure"
    asked = _asked_for(history, sessions)
    failing = {test for test, outcome in judge(history)[1][name].outcomes.items() if outcome == "failed"}
    exit_unseen = any(each.lost_exits and each.end != "by itself" for each in sessions)  # it owes only its tests
    for test in (test for test in cell.tests if test.name in asked and test.name not in cell.disable):
        runs = [each for each in executions if each.test == test.name]
        # The user's own variables may never have let it be collected with the test that it needs.
        beside = {other for each in sessions if test.name in (each.listing or ()) for other in each.listing}
        if test.script == ("spoil exit",) and runs and all(each.did == "spoil exit" for each in runs):
            if not exit_unseen and not any(each.did in ("crash", *CUT_SHORT) for each in executions):
                yield f"{test.name} spoils every exit"
        elif any(each.passed or (each.did in FAILURES and test.name in cell.mute) for each in runs):
            continue
        elif any(each.did in FAILURES for each in runs):
            yield f"{test.name} failed and never passed"
        elif sum(each.did in ("lose worker", "sicken card") for each in runs) > 1 and test.name in cell.mute:
            continue
        elif not any(_skips_by_right(each, test, cell, asked & beside - failing, executions) for each in runs):
            yield f"{test.name} never ran"


def _asked_for(history, sessions):
    """From the source itself, whatever the listings showed."""
    cell, asked = sessions[0].cell, history.asked
    if cell.name in history.split:
        return sessions[-1].tests
    refs = {session.scope.changed_since for session in sessions} if history.merged else [asked.changed_since]
    choices = [asked.names] if asked.names else [dict(cell.tests_for).get(ref) for ref in refs]
    everything = {test.name for test in cell.tests}
    tests = set.intersection(*(named(everything, names) if names else everything for names in choices))
    as_wide = [each for each in sessions if each.scope.changed_since in (None, *refs)] or sessions
    return tests & named(everything, "".join(session.scope.variable or "abc" for session in as_wide))


def _skips_by_right(skip, test, cell, asked, executions):
    if skip.did not in ("skip", "mark") or not skip.missed:
        return skip.did in ("skip", "mark")
    needed = [each for each in executions if each.test == skip.missed and each.did not in CUT_SHORT]
    if skip.missed not in asked or not needed or not all(each.passed for each in needed[-1:]):
        return True  # it would skip under plain pytest too
    if cell.parts(test.name, skip.missed):
        return True  # the suite's own `isolate` keeps them apart
    if any(each.test == skip.missed and each.did in ("skip", "mark") for each in skip.process):
        return True
    # docs/suites.md: tests that depend on one another need `isolate: file`. Nothing shows that this one does.
    hidden = not test.says_why and test.file not in cell.isolated
    return hidden and not any(each.test == skip.missed and not each.passed for each in skip.process)


def unfinished_work(session, judgement, repeat):
    """A session that nothing disturbed leaves no test waiting, and has granted each retry."""
    cell = session.cell
    crashed = {each.test for each in session.executions if each.did == "crash"}
    # A crash that makes the cell red ends the process in which a skip would be checked.
    owed = ("no result",) if crashed & {test for _, test in judgement.failures} else ("no result", "skip in doubt")
    yield from (f"{kind}: {test}" for kind, test in judgement.owed if kind in owed)
    failing = {each.test for each in session.executions if each.did in FAILURES} - set(cell.mute)
    if repeat == 1 and len(failing) <= (_LEAST_RETRY_CAP if cell.retry_cap is None else cell.retry_cap):
        for test in failing:
            did = [each.did for each in session.runs_of(test)]
            if set(did) <= {"fail", "crash"} and len(did) <= cell.retries:
                yield f"{test} did not get its retries"


def can_never_pass(history, judgements):
    """Whether the run is red for a reason that no further run can remove."""
    for name, judgement in judgements.items():
        last = history.of(name)[-1] if history.of(name) else None
        reasons = [*judgement.failures, *judgement.owed]
        if [kind for kind, _ in reasons] == ["nothing ran"]:
            return True
        if any(kind == "new skip" and (test in last.cell.disable or last.runs_of(test)) for kind, test in reasons):
            return True
        # A skip never replaces a failure.
        if any(kind == "failed" and outcome_in(last, test) == "skipped" for kind, test in reasons):
            return True
    return bool(unmatched_names(history))
