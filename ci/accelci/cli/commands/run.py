from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from accelci.cli.github_options import PublishOption, ReportUrlOption, live_statuses
from accelci.cli.options import BaselineOption, FailFastOption, MaxFailuresOption, OutOption, workflow_and_tests
from accelci.cli.planning import (
    BaseOption,
    CellOption,
    ChangedSinceOption,
    HostedOnlyOption,
    RunnerOption,
    SuiteOption,
    UntrustedOption,
    WorkflowArgument,
    shard_of,
    trusted_ref_of,
)
from accelci.names import DEFAULT_WORKFLOW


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
    hosted_only: HostedOnlyOption = False,
    with_runs: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="RUN", help="Take what is needed from this run, or folder of runs. Repeatable."),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the I-th of N parts of each cell. `merge` joins them.")
    ] = None,
    durations: Annotated[
        Path | None, typer.Option(metavar="RUN", help="With --shard, balance by this run. Give every shard the same.")
    ] = None,
    untrusted: UntrustedOption = False,
    base: BaseOption = None,
    low_priority: Annotated[
        bool, typer.Option("--low-priority", help="Yield the cards to any other run that wants them.")
    ] = False,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="Run each test N times, and show how often it fails on each card.")
    ] = 1,
    publish: PublishOption = False,
    report_url: ReportUrlOption = None,
    fail_fast: FailFastOption = False,
    max_failures: MaxFailuresOption = None,
    baseline: BaselineOption = None,
    out: OutOption = None,
) -> None:
    """Run a workflow. Exits 0 if it passed, 1 if it failed, 3 if that cannot be said."""
    from accelci.app.plan import plan_for
    from accelci.app.previous_runs import EarlierRuns
    from accelci.app.run import execute, info_of
    from accelci.dispatch.options import Options
    from accelci.model import Selection

    workflow, tests = workflow_and_tests(workflow, [*(names or ()), *(test or ())])
    selection = Selection(
        suites=tuple(suite or ()),
        runners=tuple(runner or ()),
        cells=tuple(cell or ()),
        tests=tuple(tests),
        changed_since=changed_since,
        hosted_only=hosted_only,
        repeat=repeat,
    )
    earlier = EarlierRuns(with_runs or ())
    plan = earlier.plan(partial(plan_for, workflow, selection, trusted_ref=trusted_ref_of(untrusted, base)))
    plan = shard_of(plan, shard, durations)
    info = earlier.joined(info_of(plan, workflow, out))
    options = Options(max_failures=1 if fail_fast else max_failures, low_priority=low_priority)
    live = live_statuses(info, publish, report_url)
    raise typer.Exit(execute(plan, info, options, out, baseline, earlier.carry, live))
