from pathlib import Path
from typing import Annotated

import typer

from accelci.cli.options import BaselineOption, FailFastOption, MaxFailuresOption, OutOption
from accelci.cli.planning import (
    DEFAULT_WORKFLOW,
    CellOption,
    ChangedSinceOption,
    RunnerOption,
    SuiteOption,
    WorkflowArgument,
    plan_for,
)


def run(
    workflow: WorkflowArgument = DEFAULT_WORKFLOW,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[TEST]...", help="Only the tests with these names or globs.")
    ] = None,
    suite: SuiteOption = None,
    runner: RunnerOption = None,
    cell: CellOption = None,
    test: Annotated[
        list[str] | None, typer.Option("--test", metavar="NAME", help="The same as TEST. Repeatable.")
    ] = None,
    changed_since: ChangedSinceOption = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="Run each test N times, and show how often it fails on each card.")
    ] = 1,
    fail_fast: FailFastOption = False,
    max_failures: MaxFailuresOption = None,
    baseline: BaselineOption = None,
    out: OutOption = None,
) -> None:
    """Run a workflow. Exits 0 if it passed, 1 if it failed, 3 if that cannot be said."""
    from accelci.cli.running import execute, info_of
    from accelci.dispatch.context import Options
    from accelci.model import Selection

    tests = [*(names or ()), *(test or ())]
    if _names_a_test(workflow):
        workflow, tests = DEFAULT_WORKFLOW, [str(workflow), *tests]
    selection = Selection(
        suites=tuple(suite or ()),
        runners=tuple(runner or ()),
        cells=tuple(cell or ()),
        tests=tuple(tests),
        changed_since=changed_since,
        repeat=repeat,
    )
    plan = plan_for(workflow, selection)
    options = Options(max_failures=1 if fail_fast else max_failures)
    raise typer.Exit(execute(plan, info_of(plan, workflow, out), options, out, baseline))


def _names_a_test(first: Path) -> bool:
    """`accelci run tests/test_comm.py` leaves the workflow out."""
    return (
        first.suffix == ".py"
        or any(mark in str(first) for mark in ("::", "*"))
        or not (first.suffix or first.is_file())
    )
