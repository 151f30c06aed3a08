"""The one way to run a plan in a workspace. Signals, history and `reports/latest` are left to the caller."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from accelci.app.workspace import Workspace
from accelci.backends.credentials import without_credentials
from accelci.ci_job import ci_job
from accelci.config.document import check_inside
from accelci.dispatch.options import Options
from accelci.dispatch.recording import Recording
from accelci.dispatch.run import Cancellation, dispatch
from accelci.errors import UsageError
from accelci.events import Emit, Event, Notice, RunStarted
from accelci.masking.mask import MASK
from accelci.model import Run, RunInfo
from accelci.plan.cells import Plan
from accelci.plan.command_line import with_command_line
from accelci.plan.trust import checkout_of
from accelci.plan.watch import SourceWatch
from accelci.results.folder import REPORTS, RunFolder, new_run_id
from accelci.suites.narrowing import altering_addopts

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PlannedRun:
    """All that is settled about a run before it has a folder."""

    workspace: Workspace
    plan: Plan
    info: RunInfo
    options: Options
    carry: Callable[[RunFolder], Iterable[Event]] = lambda folder: ()  # copies in the results of earlier runs
    compared: tuple[Run, ...] = ()  # those runs, for what they found against their baselines


def prepare_run(workspace: Workspace, plan: Plan, options: Options) -> PlannedRun:
    """Raises UsageError where a fork's code would get out of its container."""
    recorded = plan.selection.args
    # Those of an earlier run are masked. A fork wrote its own record, and could name any secret there.
    args = recorded if plan.trusted_ref is not None else MASK.unmasked(recorded)
    plan = with_command_line(replace(plan, selection=replace(plan.selection, args=args)))
    addopts = dict.fromkeys(option for cell in plan.selected for option in altering_addopts(cell.inherited))
    info = replace(
        workspace.run_info(plan, new_run_id()),
        selection=replace(plan.selection, args=recorded),
        altering_args=_altering_args(plan),
        altering_addopts=tuple(addopts),
    )
    if info.untrusted:
        _check_untrusted(plan, workspace.out or REPORTS)
        options = replace(options, fork=_fork_of(info))
    return PlannedRun(workspace=workspace, plan=plan, info=info, options=options)


def _altering_args(plan: Plan) -> tuple[str, ...]:
    """All but pytest's -k and -m. Any other may be the project's own, such as a tolerance."""
    if any(cell.typed_args and cell.suite.kind != "pytest" for cell in plan.cells):
        return plan.selection.args
    words, altering = iter(plan.selection.args), []
    for word in words:
        if word in ("-k", "-m"):
            next(words, None)
        elif not word.startswith(("-k", "-m")):
            altering.append(word)
    return tuple(altering)


def run_plan(
    planned: PlannedRun, cancel: Cancellation, listener: Emit = lambda event: None, folder: RunFolder | None = None
) -> Run:
    """Without a `folder`, the run leaves no files."""
    with contextlib.ExitStack() as stack:
        source = None
        if folder is None:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="accelci-"))
            folder = RunFolder.create(planned.info.id, Path(scratch))
        else:
            watch = SourceWatch(planned.workspace.revision, planned.plan, planned.workspace.ignored)
            source = stack.enter_context(contextlib.closing(watch))
        recording = stack.enter_context(contextlib.closing(Recording(folder, listener, source)))
        for cell in planned.plan.cells:
            why = f": {cell.info.why}" if cell.info.why else ""
            _log.debug("%s is %s%s", cell.name, "selected" if cell.info.selected else "left out", why)
        recording.emit(RunStarted(info=planned.info))
        for warning in _about_secrets(planned.plan):
            recording.emit(Notice(level="warning", text=warning))
        for event in planned.carry(folder):
            recording.emit(event)
        # The ids that come from earlier runs are masked, and must match those of the new listings.
        cells = {cell.name for cell in planned.plan.cells}
        selection, options = MASK.unmasked((planned.plan.selection, planned.options), cells)
        options = replace(options, about=_about(planned))
        dispatch(planned.info.id, replace(planned.plan, selection=selection), options, recording, cancel)
    return recording.results.run()


def _about(planned: PlannedRun) -> dict[str, object]:
    """Every user of the host can read it."""
    info, job = planned.info, ci_job()
    about: dict[str, object] = {
        "project": job.repository or planned.workspace.top.resolve().name,
        "workflow": info.workflow,
        "branch": job.branch or info.branch,
        "pull_request": job.pull_request,
        "started": info.started,
        **planned.options.about,
    }
    return {name: MASK.text(value)[:200] if isinstance(value, str) else value for name, value in about.items()}


def _fork_of(info: RunInfo) -> str:
    """What its caches are kept under. Where nothing says which pull request it is, only the same source is the same."""
    job = ci_job()
    return f"{job.scope} {job.pull_request}" if job.pull_request else f"{info.commit} {info.source_digest}"


def _check_untrusted(plan: Plan, out: Path) -> None:
    # A machine of GitHub's is thrown away after the job, so it is the container.
    local = [cell for cell in plan.selected if cell.runner.backend == "local"]
    if local and os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        raise UsageError(
            f"{local[0].name} would run untrusted code outside a container: the base's runner "
            f"'{local[0].info.runner}' is local. Give it `backend: docker` there, or leave it to a GitHub-hosted job "
            "and choose other cells with --cell."
        )
    checkout, out = checkout_of(plan.file), Path(os.path.abspath(out))
    if out.is_relative_to(checkout):
        check_inside(out, checkout, lambda cause: UsageError(f"the run's folder: {cause} Give --out."))


def _about_secrets(plan: Plan) -> Iterator[str]:
    available = without_credentials(os.environ)
    for name in sorted({name for cell in plan.selected for name in cell.runner.secrets}):
        if not (value := os.environ.get(name)):
            yield f"the secret {name} is not set where accelci runs"
        elif name not in available:
            yield f"the secret {name} holds a credential of the Actions job, so tests do not get it"
        elif not MASK.find(os.fsencode(value)):
            yield f"the secret {name} is too short to be masked"
