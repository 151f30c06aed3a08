"""What each command asks for, and which sessions are behind its run: docs/daily-use.md and docs/merge.md."""

from dataclasses import replace

from verdict_model.rule import judge, scope_of
from verdict_model.scenario import Rerun, Run, named
from verdict_model.truth import History, Scope, Session


def may_be_refused(step, source, inputs):
    if isinstance(step, Rerun):
        return not set(step.cells) <= set(inputs[0].cells)
    return any(len(each.sources) > 1 or {s.commit for s in each.sources} != {source.commit} for each in inputs)


def start_run(step, source, ran, inputs):
    """`ran` names the cells that accelci starts. Any other that is needed must come from `--with`."""
    history = _planned(step, source, taken=source.cells.keys() - ran)
    usable = [each for each in inputs if each.sources == {source}]
    before = _oldest_first(session for each in usable for name in history.taken for session in each.of(name))
    return replace(history, sessions=(*before, *history.sessions), red_skips=_found(usable, history.taken))


def start_rerun(step, source, ran, inputs):
    """It asks for what the earlier run asked for. After an edit it carries nothing over."""
    (earlier,) = inputs
    asked = replace(earlier.asked, out=step.out, variable=step.variable)
    red_skips = _found(inputs, earlier.cells)
    if earlier.sources != {source}:
        failed = _found(inputs, earlier.cells, failed=True)
        return replace(_planned(asked, source), merged=earlier.merged, red_skips=red_skips, must_not_skip=failed)
    sessions, owed = [], {*ran, *(name for name, each in judge(earlier)[1].items() if each.verdict != "passed")}
    for name in (name for name in earlier.cells if name in ran):
        session, before = _session(asked, source, name, owed), earlier.of(name)
        scope = replace(session.scope, shard=asked.shard if name in earlier.split else None)
        if not all(scope.holds(replace(scope_of(each), variable=scope.variable)) for each in before):
            scope = Scope(variable=scope.variable, shard=scope.shard)
        sessions.append(replace(session, scope=scope, continues=tuple(before)))
    sessions = (*earlier.sessions, *sessions)
    return replace(
        earlier,
        asked=asked,
        sessions=sessions,
        taken=(),
        red_skips=red_skips,
        must_not_skip=frozenset(),
        cancelled=False,
    )


def merged(step, source, inputs):
    refs = {history.asked.changed_since for history in inputs}
    held = {name for history in inputs for name in history.cells if history.of(name) or not history.merged}
    unaffected = frozenset().union(*(history.unaffected for history in inputs)) - held
    return History(
        asked=Run(step.out, changed_since=refs.pop() if len(refs) == 1 else None),
        cells=tuple(name for name in source.cells if name not in unaffected),
        unaffected=unaffected,
        sessions=_oldest_first(session for history in inputs for session in history.sessions),
        sources=frozenset().union(*(history.sources for history in inputs)),
        merged=True,
        red_skips=_found(inputs, held),
    )


def ended(history):
    """What only the listings show: a cell with none of the named tests, and one that ran only because it is needed."""
    asked = history.asked
    own = [session for session in history.sessions if session.run == asked.out and session.listing is not None]
    for session in (session for session in own if session.needed):
        chosen = not asked.cells or session.cell.name in asked.cells
        if not (named(session.listing, asked.names) if asked.names else chosen):
            session.repeat = 1
    asking = own if history.taken else history.sessions
    if not any(named(session.listing or (), session.names) for session in asking):
        return history
    unasked = [each for each in own if each.scope.names and not each.early_failures and not each.unsplit_tests]
    left_out = {each.cell.name for each in unasked if not any(before.tests for before in each.continues)}
    return replace(
        history,
        cells=tuple(name for name in history.cells if name not in left_out),
        sessions=tuple(session for session in history.sessions if session.cell.name not in left_out),
    )


def killed(history, source, carried, announced, finished, has_red_skips):
    """It was never compared, and may have been killed before it had carried its cells over or said their scopes."""
    asked, sessions = history.asked, []
    for name in history.cells:
        sessions += [each for each in history.of(name) if each.run != asked.out and name in carried]
        own = next((each for each in history.of(name) if each.run == asked.out), None)
        if own is None and name not in finished:
            own = _session(asked, source, name, ())
        if own and name not in carried:
            own.continues = ()
        if own and name not in announced:
            own.scope = replace(_session(asked, source, name, ()).scope, variable="")
            own.scope = replace(own.scope, shard=asked.shard if name in history.split else None)
        sessions += [own] if own else []
    red_skips = history.red_skips if has_red_skips else frozenset()
    return replace(history, sessions=_oldest_first(sessions), must_not_skip=frozenset(), red_skips=red_skips)


def _planned(asked, source, taken=()):
    ref = asked.changed_since
    affected = _with_needs(source, [name for name, cell in source.cells.items() if dict(cell.tests_for).get(ref) != ()])
    cells = _with_needs(source, [name for name in asked.cells or source.cells if name in affected], taken)
    started = [name for name in cells if name not in taken]
    sessions = tuple(_session(asked, source, name, started) for name in started)
    return History(
        asked=asked,
        cells=tuple(cells),
        unaffected=frozenset(source.cells.keys() - affected),
        sessions=sessions,
        sources=frozenset([source]),
        taken=tuple(name for name in cells if name in taken),
        split=tuple(session.cell.name for session in sessions if session.scope.shard),
    )


def _session(asked, source, name, started):
    needed, names = any(name in source.cells[other].needs for other in started), frozenset(asked.names)
    scope = Scope(names, None if names else asked.changed_since, asked.variable, None if needed else asked.shard)
    return Session(asked.out, source, source.cells[name], scope, names, asked.shard, asked.repeat, needed)


def _with_needs(source, cells, taken=()):
    found = set(cells)
    for cell in reversed(source.cells.values()):
        if cell.name in found and cell.name not in taken:
            found |= set(cell.needs)
    return [name for name in source.cells if name in found]


def _oldest_first(sessions):
    return tuple(sorted(dict.fromkeys(sessions), key=lambda session: session.run))


def _found(histories, cells, *, failed=False):
    """By cell and test, their new skips. Or else their failures."""
    judged = [(name, each) for history in histories for name, each in judge(history)[1].items() if name in cells]
    if failed:
        return frozenset(
            (name, test) for name, each in judged for test, how in each.outcomes.items() if how == "failed"
        )
    return frozenset((name, test) for name, each in judged for kind, test in each.failures if kind == "new skip")
