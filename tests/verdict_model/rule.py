"""What a verdict must be: "Verdicts" in docs/results.md, worked out from the whole truth each time."""

from dataclasses import dataclass, field
from functools import lru_cache

from verdict_model.scenario import named
from verdict_model.truth import CUT_SHORT, FAILURES, SKIPS, Scope, Session

WORST_FIRST = ("failed", "flaky", "skipped", "passed")
PASSES = ("passed", "flaky")


@dataclass
class Judgement:
    """Of one cell. Each entry is a kind of reason and its subject, such as ("no result", "a1")."""

    failures: list[tuple[str, object]] = field(default_factory=list)
    owed: list[tuple[str, object]] = field(default_factory=list)
    outcomes: dict[str, str] = field(default_factory=dict)

    @property
    def verdict(self):
        return "failed" if self.failures else "inconclusive" if self.owed else "passed"


@dataclass(frozen=True)
class Result:
    session: Session
    test: str
    outcome: str

    @property
    def skipped_itself(self):
        return self.outcome == "skipped" and any(each.did == "skip" for each in self.session.runs_of(self.test))


@lru_cache(maxsize=64)
def judge(history):
    """Returns the run's verdict, and the judgement of each cell."""
    cells = {cell: _judge_cell(history, cell) for cell in history.cells}
    verdicts = {judgement.verdict for judgement in cells.values()}
    worst = next((verdict for verdict in ("failed", "inconclusive") if verdict in verdicts), "passed")
    if worst == "passed" and unmatched_names(history):
        worst = "inconclusive"
    return "cancelled" if history.cancelled else worst, cells


def unmatched_names(history):
    names = history.asked.names if history.cells else ()
    return [name for name in names if not any(named(s.listing or (), s.names & {name}) for s in history.sessions)]


def _judge_cell(history, name):
    sessions, found = history.of(name), Judgement()
    standing = _standing_results(sessions)
    found.outcomes = _outcomes(standing)
    found.owed += [("no result", test) for test, outcome in found.outcomes.items() if outcome is None]
    for test, outcome in found.outcomes.items():
        cell = sessions[-1].cell
        if test not in cell.mute and (outcome == "failed" or (outcome == "flaky" and cell.fail_on_flaky)):
            found.failures.append((outcome, test))
        if outcome == "skipped":
            last = [result for result in standing[test] if result.outcome == "skipped"][-1]
            if last.skipped_itself and (_is_outdated(last, found.outcomes) or _was_not_checked(last)):
                found.owed.append(("skip in doubt", test))
    found.failures += [("new skip", test) for test in _new_skips(history, name, found.outcomes)]
    with_results = {result.session for results in standing.values() for result in results}
    for session in sessions:
        passes = any(r.session is session and r.outcome in PASSES for each in standing.values() for r in each)
        _judge_session(session, sessions, session in with_results, passes, found)
    if history.merged:
        refs = {None, *(session.scope.changed_since for session in sessions)}
        if not any(_have_listed(sessions, Scope(changed_since=ref)) for ref in refs):
            found.owed.append(("not whole", name))
    if name in history.taken and not _have_listed(sessions, Scope(changed_since=history.asked.changed_since)):
        found.owed.append(("not whole", name))
    if len(history.sources) > 1:
        found.owed.append(("several sources", name))
    others_have_tests = any(
        session.unsplit_tests.difference(session.tests, *(each.tests for each in session.continues))
        for session in sessions
    )
    if set(found.outcomes.values()) <= {"skipped", None} and (history.merged or not others_have_tests):
        found.owed.append(("nothing ran", name))
    return found


def _new_skips(history, name, outcomes):
    """docs/history.md. A skip that made an input red stays red until the test runs."""
    sessions = history.of(name)
    if sessions and not sessions[-1].cell.fail_on_new_skips:
        return []
    own = {test for cell, test in history.must_not_skip if cell == name and outcomes.get(test) == "skipped"}
    hidden = all(session.listing is None for session in sessions)
    unknown = None if hidden else "deleted"
    inherited = (test for cell, test in history.red_skips if cell == name)
    return sorted(own.union(test for test in inherited if outcomes.get(test, unknown) in ("skipped", None)))


# What a session owes, and what its steps did.


def _judge_session(session, sessions, has_results, has_passes, found):
    others, scope = [other for other in sessions if other is not session], scope_of(session)
    later = [other for other in others if _may_replace(other, session)]
    if session.listing is None and not _have_listed(others, scope):
        found.owed.append(("no listing", session.run))
    ran_again = _have_listed([other for other in later if _ran_everything(other)], scope)
    if _owes_an_end(session) and not (ran_again and not has_passes if has_results else _have_listed(others, scope)):
        found.owed.append(("no good end", session.run))
    if session.early_failures and not _have_listed(later, scope):
        found.failures.append(("step", session.early_failures[0]))
    teardowns = [each.test for each in session.executions if each.did == "teardown"]
    steps = [*session.late_failures, *(test for test in teardowns if test in session.cell.mute)]
    if (steps and has_passes) or ((steps or teardowns) and not ran_again):
        found.failures.append(("late step", [*steps, *teardowns][0]))


def _owes_an_end(session):
    """A session that was cut short owes one only if it leaves nothing else to run again."""
    if session.listing is None or session.end == "by itself":
        return session.lost_exits
    outcomes = {test: outcome_in(session, test) for test in session.due}
    failed = any(outcome == "failed" and test not in session.cell.mute for test, outcome in outcomes.items())
    return all(outcomes.values()) and not (session.end == "stopped" and failed)


def _ran_everything(session):
    ended_well = session.listing is not None and session.end == "by itself" and not session.lost_exits
    held = (
        {test for each in session.continues for test in each.due if test in session.listing}
        if ended_well and session.scope.shard
        else set()
    )
    return ended_well and all(outcome_in(session, test) for test in session.tests | held)


def scope_of(session):
    """Names that match every test are the scope *all*."""
    if session.listing and session.unsplit_tests == set(session.listing):
        return Scope(variable=session.scope.variable, shard=session.scope.shard)
    return session.scope


def _have_listed(sessions, wanted):
    """One of them has listed the scope, or all the shards of one split have."""
    splits = {}
    for session in (each for each in sessions if each.listing is not None and scope_of(each).holds(wanted)):
        if session.scope.shard in (None, wanted.shard):
            return True
        index, count = session.scope.shard
        indexes = splits.setdefault((count, session.listing, frozenset(session.unsplit_tests)), set())
        indexes.add(index)
        if len(indexes) == count:
            return True
    return False


# Which result stands.


def outcome_in(session, test):
    """None where the session has no result for it."""
    if test in session.cell.disable:
        return "skipped" if test in session.disabled else None
    runs = session.runs_of(test)
    did = [each.did for each in runs if each.did not in CUT_SHORT]
    sick = [each for each in runs if each.did == "sicken card"]
    if sum(each.did == "lose worker" for each in runs) > 1 or (sick and sick[0].ended < sick[-1].began):
        return "failed"
    if any(word in FAILURES for word in did):
        last = [word for word in did if word not in SKIPS][-1]
        return "failed" if last in FAILURES or session.repeat > 1 or "teardown" in did else "flaky"
    since = session.due.get(test, 0)  # a test that is to run again awaits its result anew
    if (test in (session.first_due or ()) and len(did) < session.repeat) or not any(
        each.began > since and each.did not in CUT_SHORT for each in runs
    ):
        return None
    return "passed" if any(each.passed for each in runs) else "skipped"


def _standing_results(sessions):
    tests = set().union(*(session.tests | session.due.keys() for session in sessions))
    return {test: _standing(sessions, test) for test in sorted(tests)}


def _outcomes(standing):
    return {
        test: min((result.outcome for result in results), key=WORST_FIRST.index, default=None)
        for test, results in standing.items()
    }


def _standing(sessions, test):
    results = [Result(session, test, outcome) for session in sessions if (outcome := outcome_in(session, test))]
    listed = [session for session in sessions if session.listing is not None]
    counted = [result for result in results if not (result.skipped_itself and _any_wider(listed, result.session))]
    waiting = [session for session in sessions if test in session.due and not outcome_in(session, test)]
    if not counted and any(all(_any_wider([each], skip.session) for skip in results) for each in waiting):
        return []
    results = counted or results
    return [old for old in results if not any(_replaces(new, old) for new in results)]


def _any_wider(sessions, narrow):
    scope = scope_of(narrow)
    return any(scope_of(session).holds(scope) and not scope.holds(scope_of(session)) for session in sessions)


def _shard_of(session):
    """A `rerun` that takes up another shard's results is no longer one shard among the others."""
    return None if any(_shard_of(each) not in (None, session.job) for each in session.continues) else session.job


def _may_replace(new, old):
    one, other = _shard_of(new), _shard_of(old)
    other_shard = one and other and one[1] == other[1] and one != other
    return new.run > old.run and not other_shard


def _replaces(new, old):
    if new.outcome == "skipped" and old.outcome in ("failed", "flaky"):
        return False
    return _may_replace(new.session, old.session)


# Skips that accelci could have caused.


def _is_outdated(skip, outcomes):
    """Another test had failed or not run in that session, and now counts as passed."""
    session = skip.session
    then = _outcomes(_standing_results(session.continues)) | {test: outcome_in(session, test) for test in session.due}
    return any(outcome in ("failed", None) and outcomes.get(test) in PASSES for test, outcome in then.items())


def _was_not_checked(result):
    """The table of the skips that run again before a cell ends."""
    session, test = result.session, result.test
    if session.end != "by itself":
        return True
    skip = [each for each in session.runs_of(test) if each.did == "skip"][-1]
    outcomes = {other: outcome_in(session, other) for other in session.due}
    earlier = {other for other in session.tests if other[0] == test[0] and other < test}
    in_order = {other for other in earlier if outcomes.get(other) in PASSES} <= skip.before
    for setback in (each for each in session.executions if each.did in FAILURES + CUT_SHORT):
        since = [each.ended for each in session.runs_of(setback.test) if each.ended > setback.ended and each.passed]
        if since and setback.test in (*earlier, test) and not in_order:
            return True
        if since and setback.did in FAILURES and min(since) > skip.began:
            return True
    crashed = any(e.did == "crash" and e.test in earlier and e.test in session.cell.mute for e in session.executions)
    if (crashed or session.repeat > 1) and not in_order:
        return True
    named_other = skip.missed if session.cell.test(test).says_why else None
    parted = named_other and session.cell.parts(test, named_other)
    return outcomes.get(named_other) in PASSES and named_other not in skip.before and not parted
