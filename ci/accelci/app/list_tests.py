"""`accelci plan --tests`: each cell is built and listed as in a run, and no test runs."""

from collections.abc import Callable
from pathlib import Path

from accelci import events
from accelci.app.execute import prepare_run, run_plan
from accelci.app.finalize import check_baseline
from accelci.app.run import selection_by_use
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import MachineError
from accelci.model import FAILURES, Selection
from accelci.report.selection import choice_in_words, with_reasons
from accelci.report.text import duration, one_line, plural, spelled, table
from accelci.results.history.queries import expected_seconds
from accelci.results.verdict import exit_status


def list_tests(
    workspace: Workspace,
    selection: Selection,
    say: Callable[[str], None],
    tell: Callable[[str], None],
    baseline: Path | None = None,
) -> int:
    """Returns the exit status: 0 where every cell has been listed whole."""
    every_suite = [cell.info.suite for cell in workspace.plan().cells]
    planned = prepare_run(workspace, workspace.plan(selection, done=every_suite), Options(lists_only=True))
    check_baseline(baseline)
    planned = by_use.planned if (by_use := selection_by_use(planned, baseline)) else planned
    listed: dict[str, list[events.PlannedTest]] = {}
    chosen: dict[str, events.TestsChosen] = {}

    def listen(event: events.Event) -> None:
        if isinstance(event, events.CellListed):
            listed.setdefault(event.cell, []).extend(event.tests)
        elif isinstance(event, events.TestsChosen):
            chosen[event.cell] = event
        elif isinstance(event, events.Notice) and event.level != "progress":
            tell(one_line(event.text, 2000))

    run, expected = run_plan(planned, Cancellation(), listen), expected_seconds(planned.info)
    if run.signal:
        return exit_status(run)
    for cell in (cell for cell in run.cells if cell.name in listed):
        seconds, tests = expected.get(cell.name, {}), listed[cell.name]
        skips = {test.id: f"skipped: {one_line(test.message)}" for test in cell.tests if test.outcome == "skipped"}
        due = [test for test in tests if test.id not in skips]
        known = [seconds[test.id] * test.width * test.nodes for test in due if test.id in seconds]
        unknown = f", and {len(due) - len(known):,} with no history" if len(known) < len(due) else ""
        total = f", about {duration(sum(known))} of card time{unknown}" if known else ""
        say(f"{spelled(cell.name)}: {plural(len(due), 'test')}{total}")
        times = {test: duration(each) for test, each in seconds.items()}
        rows = [(_cards(test), times.get(test.id, "?"), test.id, skips.get(test.id, "")) for test in tests]
        if cell.name in chosen:
            say(f"  {choice_in_words(chosen[cell.name].choice)}")
            rows = with_reasons(rows, chosen[cell.name], times)
        say("\n".join(table([("CARDS", "TIME", "TEST", ""), *rows], indent=2)))
    faults = [(cell.name, test) for cell in run.cells for test in cell.tests if test.step and test.outcome != "passed"]
    for name, test in faults:
        tell(f"{spelled(name)}: {spelled(test.id)}: {one_line(test.message, 1000)}")
    if any(test.outcome in FAILURES for _, test in faults):
        return 1
    return MachineError.exit_status if faults or not any(listed.values()) else 0


def _cards(test: events.PlannedTest) -> str:
    return f"{test.width} on {test.nodes} hosts" if test.nodes > 1 else str(test.width)
