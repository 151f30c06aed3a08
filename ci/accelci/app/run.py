"""What `run` and `rerun` share: from a plan to a finished run folder and an exit status."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from accelci.app.finalize import check_baseline, finish
from accelci.app.guards import check_untrusted, mask_secrets
from accelci.config.host import load_host_settings
from accelci.dispatch.options import Options
from accelci.dispatch.recording import Recording
from accelci.dispatch.run import dispatch
from accelci.dispatch.signals import Cancellation
from accelci.events import Notice, RunStarted
from accelci.github.context import job_number
from accelci.model import Comparison, RunInfo
from accelci.plan.cells import Plan
from accelci.plan.git import top_level
from accelci.plan.revision import describe
from accelci.report.progress import progress
from accelci.results.folder import REPORTS, RunFolder, new_run_id
from accelci.results.history import expected_seconds

if TYPE_CHECKING:
    from accelci.github.live import LiveStatuses


def info_of(plan: Plan, workflow: Path, out: Path | None) -> RunInfo:
    source = top_level(plan.file.parent) or plan.file.parent
    revision = describe(source, [out or REPORTS])
    return RunInfo(
        id=new_run_id(),
        workflow=plan.name,
        workflow_file=str(workflow),
        folder=str(Path.cwd()),
        started=time.time(),
        actions_run=job_number(os.environ, "GITHUB_RUN_ID"),
        actions_attempt=job_number(os.environ, "GITHUB_RUN_ATTEMPT"),
        commit=revision.commit,
        branch=revision.branch,
        dirty=revision.dirty,
        untrusted=plan.trusted_ref is not None,
        trusted_ref=plan.trusted_ref,
        source_digest=revision.digest,
        cells=tuple(cell.info for cell in plan.cells),
        selection=plan.selection,
    )


def execute(
    plan: Plan,
    info: RunInfo,
    options: Options,
    out: Path | None,
    baseline: Path | None,
    carry: Callable[[Recording], None] | None = None,
    live: "LiveStatuses | None" = None,
    compared: Sequence[Comparison] = (),
) -> int:
    """`carry` brings in the results of an earlier run, and `compared` is what that run found against its baseline."""
    if info.untrusted:
        check_untrusted(plan, out or REPORTS)
        options = replace(options, untrusted=True)
    check_baseline(baseline)
    load_host_settings()  # refuses a bad file before there is a run folder
    options = replace(options, expected=expected_seconds(info))
    cancel = Cancellation()
    folder = RunFolder.create(info.id, out)
    with live or contextlib.nullcontext():
        with progress() as display:
            recording = Recording(folder, live.beside(display) if live else display)
            warnings = mask_secrets(plan, recording.mask)
            recording.emit(RunStarted(info=info))
            for warning in warnings:
                recording.emit(Notice(level="warning", text=warning))
            if carry:
                carry(recording)
            dispatch(info.id, plan, options, recording, cancel)
            recording.close()
        return finish(recording.results.run(), folder, baseline, compared, live.conclude if live else None)
