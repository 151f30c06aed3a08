"""`accelci run`, and what `rerun` shares with it: signals, the run's folder, its history and its reports."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from accelci.app.execute import PlannedRun, prepare_run, run_plan
from accelci.app.finalize import Reporter, check_baseline, finish
from accelci.app.previous_runs import PreviousRuns
from accelci.app.workspace import Workspace
from accelci.config.host import load_host_settings
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import UsageError
from accelci.model import Selection
from accelci.plan.cells import Plan
from accelci.plan.shards import parse_shard, sharded
from accelci.results.folder import RunFolder
from accelci.results.history.estimates import expected_seconds

if TYPE_CHECKING:
    from accelci.github.live import LiveStatuses


def plan_run(
    workspace: Workspace,
    selection: Selection,
    options: Options,
    with_runs: Iterable[Path] = (),
    shard: str | None = None,
    durations: Path | None = None,
) -> PlannedRun:
    previous = PreviousRuns(with_runs)
    plan = _shard_of(previous.plan(workspace, selection), shard, durations)
    planned = prepare_run(workspace, plan, options)
    return replace(planned, info=previous.joined(planned.info), carry=previous.carry)


def _shard_of(plan: Plan, shard: str | None, durations: Path | None) -> Plan:
    if shard is None:
        if durations:
            raise UsageError("--durations balances shards, so it needs --shard.")
        return plan
    try:
        record = RunFolder.open(durations).load() if durations else None
    except UsageError as error:
        raise UsageError(f"--durations: {error}") from None
    return sharded(plan, parse_shard(shard), record)


def run_and_report(
    planned: PlannedRun, reporter: Reporter, baseline: Path | None = None, live: "LiveStatuses | None" = None
) -> int:
    """Returns the exit status."""
    check_baseline(baseline)
    load_host_settings()  # refuses a bad file before there is a run folder
    planned = replace(planned, options=replace(planned.options, expected=expected_seconds(planned.info)))
    cancel = Cancellation()
    folder = RunFolder.create(planned.info.id, planned.workspace.out)
    with live or contextlib.nullcontext():
        with reporter.progress() as display:
            run = run_plan(planned, cancel, live.beside(display) if live else display, folder)
        return finish(run, folder, reporter, baseline, planned.compared, live.conclude if live else None)
