"""The code of each step in `dispatch.jobs`, and the choice of the artifacts that a cell gets."""

import contextlib
import filecmp
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

from accelci.backends.base import StepError, placed
from accelci.backends.environments.builder import EnvironmentBuilder, raise_if_machine_fault
from accelci.backends.git_data import tracked
from accelci.dispatch import jobs
from accelci.dispatch.artifacts import Artifacts
from accelci.dispatch.messages import NeedsResolved, ResolveNeeds
from accelci.dispatch.recording import Recording
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.results.state import state_folder
from accelci.suites.base import Kind, LeaseContext, in_shell

_WITHHELD = (
    "the artifact {name} of {supplier} held a secret, so the earlier run did not keep it. "
    "Keep the secret out of that file, or run both cells in one new run."
)
_OUTSIDE = "the artifact {name} would be written to {place}, outside the cell's workspace. Give it another path."
_SHADOWED = (
    "the prebuilt CTest folder names the checkout's paths, so its tests would read the older {path}, "
    "not the artifact. Remove that file, or give the suite a `build`."
)


def run_step(step: jobs.Step[Any], kind: Kind, context: LeaseContext, artifacts: Artifacts, target: Target) -> object:
    match step:
        case jobs.ListTests():
            return kind.list(context)
        case jobs.ListAsWider(width=width, beyond_doubt=beyond_doubt):
            return kind.list_as_wider(context, width, beyond_doubt=beyond_doubt)
        case jobs.FetchArtifacts():
            return _fetch(context, step, artifacts, target.cell.name, target.host)
        case jobs.DeliverArtifacts():
            _deliver(context, step)
        case jobs.WarmUp(safe_imports=safe_imports):
            kind.warm_up(context, safe_imports)
        case jobs.Build():
            _build(context)
        case jobs.CustomJob(job=job):
            job(context)
    return None


def _build(context: LeaseContext) -> None:
    assert context.suite.build
    context.spawn(in_shell(context.suite.build), make_cwd=True)
    ending = context.wait(context.suite.setup_timeout)
    if ending.clean:
        context.record.keep_log("build", ending.exit.output)
        return
    try:
        with contextlib.suppress(StepError):  # an interpreter that cannot probe the index clears nobody
            builder = EnvironmentBuilder(context.agent, context.python, context.env)
            raise_if_machine_fault(builder, "the build", ending, [context.suite.build], only_pip=False)
    except MachineError:
        context.record.keep_log("build", ending.exit.output)
        raise
    context.record.step_failed("build", ending.as_error("the build"), ending.exit.output)


def _fetch(context: LeaseContext, step: jobs.FetchArtifacts, artifacts: Artifacts, cell: str, host: str) -> list[str]:
    """A file that the cell did not write is no artifact, unless git tracks it."""
    root, into, unmatched, kept = context.suite.root, artifacts.folder.artifacts(cell), [], set[str]()
    source = cache(partial(tracked, step.root, step.root))
    for pattern in context.suite.artifacts:
        try:
            files = context.agent.list_files(root, [pattern])
            # The names come from where the code under test runs.
            for name in (n for n in files if n not in kept and (into / n).resolve().is_relative_to(into.resolve())):
                (mode, _, _, modified), original = files[name], step.root / name
                with artifacts.draft() as copy:
                    context.agent.get(root / name, copy)
                    if _is_copy_of(original, copy, modified, step.began) and original not in source():
                        continue
                    allowed = copy.stat().st_mode  # by the user's umask
                    copy.chmod(mode & (allowed | (allowed & 0o444) >> 2) & 0o755 | 0o600)
                    if withheld := artifacts.keep(cell, name, host, copy):
                        context.record.notice("warning", f"{cell}: {withheld}")
                kept.add(name)
        except OSError as error:
            if error.errno is None:  # the agent could not read it
                context.record.step_failed("artifacts", Attempt(outcome="error", message=f"cannot read {error}"))
                continue
            shutil.rmtree(into, ignore_errors=True)
            raise MachineError(f"cannot keep the artifacts in {into}: {error.strerror}") from None
        unmatched += [pattern] if kept.isdisjoint(files) else []
    return unmatched


def _is_copy_of(original: Path, file: Path, modified: float, began: float) -> bool:
    """Whether the checkout had this very file before the run. A copy of the source keeps the times, to the second."""
    with contextlib.suppress(OSError):
        status = original.stat()
        same_age = status.st_ctime < began and int(status.st_mtime) == int(modified)
        return same_age and filecmp.cmp(original, file, shallow=False)
    return False


def resolve_needs(recording: Recording, command: ResolveNeeds) -> NeedsResolved:
    """Each artifact goes where it was made. Of several with one path, it is that of the cell most like this one."""
    cell, results = command.cell, recording.results
    suppliers = [other for other in command.needed if results.holds(other.name)]
    verdicts = {other.name: results.cell(other.name).verdict for other in suppliers}
    offers: dict[Path, list[tuple[Cell, Path]]] = {}
    for supplier in sorted(suppliers, key=cell.likeness, reverse=True):
        for name, file in recording.artifacts.of(supplier.name).items():
            if file is None:
                return NeedsResolved(cell.name, verdicts, {}, _WITHHELD.format(name=name, supplier=supplier.name))
            offers.setdefault(cell.place_for(supplier) / name, []).append((supplier, file))
    prebuilt = cell.suite.kind == "ctest" and not cell.suite.build and cell.runner.backend == "local"
    prebuilt = prebuilt and cell.suite.root / "CTestTestfile.cmake" not in offers
    for path, ((best, file), *others) in offers.items():
        if prebuilt and path.is_file() and not filecmp.cmp(file, path, shallow=False):
            return NeedsResolved(cell.name, verdicts, {}, _SHADOWED.format(path=path))
        for mount in cell.runner.mounts:
            if path.is_relative_to(mount.target) and not cell.suite.source.is_relative_to(mount.target):
                return NeedsResolved(cell.name, verdicts, {}, _OUTSIDE.format(name=path.name, place=mount.source))
        for other, rival in others:
            if cell.likeness(other) == cell.likeness(best) and not filecmp.cmp(file, rival, shallow=False):
                conflict = (
                    f"{best.name} and {other.name} each made a different {path.name}, and neither is closer to "
                    f"{cell.name}. Give them different paths."
                )
                return NeedsResolved(cell.name, verdicts, {}, conflict)
    return NeedsResolved(cell.name, verdicts, {path: offered[0][1] for path, offered in offers.items()})


def _deliver(context: LeaseContext, step: jobs.DeliverArtifacts) -> None:
    for path, file in ((placed(step.workspace, path), file) for path, file in step.files.items()):
        # On this machine, a link can lead to the user's own files.
        if step.workspace != Path("/") and not (place := path.parent.resolve()).is_relative_to(
            state_folder().resolve()
        ):
            message = _OUTSIDE.format(name=path.name, place=place)
            context.record.step_failed("artifacts", Attempt(outcome="error", message=message))
            return
        try:
            context.agent.put(file, path)
        except OSError as error:
            raise MachineError(f"the artifact {file.name} could not be delivered: {error}") from None
