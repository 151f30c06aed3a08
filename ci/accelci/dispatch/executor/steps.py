"""The code of each step in `dispatch.jobs`, and the choice of the artifacts that a cell gets."""

import contextlib
import filecmp
import os
import stat
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from accelci.agent.guard import remove_folder
from accelci.backends.base import StepError, placed
from accelci.backends.environments.builder import EnvironmentBuilder, raise_if_machine_fault
from accelci.backends.git_data import tracked
from accelci.dispatch import jobs
from accelci.dispatch.artifacts import Artifacts, are_same, is_folder
from accelci.dispatch.messages import NeedsResolved, ResolveNeeds
from accelci.dispatch.recording import Recording
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.protocol.client import Entry
from accelci.results.artifact_links import has_plain_way, stays_inside
from accelci.results.folder import ON_FAILURE
from accelci.results.state import state_folder
from accelci.suites.base import Kind, LeaseContext, in_shell

_WITHHELD = (
    "the artifact {name} of {supplier} held a secret, so the earlier run did not keep it. "
    "Keep the secret out of that file, or run both cells in one new run."
)
_OUTSIDE = "the artifact {name} would be written to {place}, outside the cell's workspace. Give it another path."
_LINK_LEFT_OUT = "the link {name} is not kept, since it leads out of the suite's root, loops, or holds a secret"
_LINK_DANGLES = "the link {name} leads to no artifact. Add what it leads to."
_SHADOWED = (
    "the prebuilt CTest folder names the checkout's paths, so its tests would read the older {path}, "
    "not the artifact. Remove that file, or give the suite a `build`."
)


def run_step(step: jobs.Step[Any], kind: Kind, context: LeaseContext, artifacts: Artifacts, target: Target) -> object:
    if kind.usage and isinstance(step, jobs.ListTests | jobs.ListAsWider):
        return kind.usage.listing(context, partial(_run_step, step, kind, context, artifacts, target))
    return _run_step(step, kind, context, artifacts, target)


def _run_step(step: jobs.Step[Any], kind: Kind, context: LeaseContext, artifacts: Artifacts, target: Target) -> object:
    match step:
        case jobs.ListTests():
            return kind.list(context)
        case jobs.ListAsWider(width=width, beyond_doubt=beyond_doubt):
            return kind.list_as_wider(context, width, beyond_doubt=beyond_doubt)
        case jobs.FetchArtifacts():
            return _fetch(context, step, artifacts, target.cell.name, target.host)
        case jobs.DeliverArtifacts():
            _deliver(context, step, artifacts)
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
    """What the cell did not write is no artifact, unless git tracks it. It is never a dump."""
    suite, into, after_failure = context.suite, artifacts.folder.artifacts(cell), step.after_failure
    source = cache(partial(tracked, step.root, step.root))

    def keep(name: str, entry: Entry) -> bool:
        """Returns whether it counts as a match."""
        original, stored = step.root / name, f"{ON_FAILURE}/{name}" if after_failure else name
        was_there = _was_there(original, entry, step.began) and (after_failure or original not in source())
        if stat.S_ISDIR(entry.mode):
            artifacts.keep_folder(cell, stored, entry.mode, entry.modified, make=not was_there and name not in filled)
            return False
        if entry.link is not None:
            if was_there:
                return False
            kept = stays_inside(name, entry.link) and artifacts.keep_link(cell, stored, entry.link, entry.modified)
            if not kept:
                context.record.notice("warning", f"{cell}: {_LINK_LEFT_OUT.format(name=name)}")
            return kept
        with artifacts.draft() as copy:
            context.agent.get(suite.root / name, copy)
            if was_there and original.is_file() and filecmp.cmp(original, copy, shallow=False):
                return False
            if withheld := artifacts.keep(cell, stored, host, copy, entry.mode, entry.modified):
                context.record.notice("warning", f"{cell}: {withheld}")
        return True

    @contextlib.contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno is not None:
                remove_folder(str(into / ON_FAILURE if after_failure else into))
                raise MachineError(f"cannot keep the artifacts in {into}: {error.strerror}") from None
            if after_failure:  # a test that passed on its retry stays passed
                context.record.notice("warning", f"{cell}: cannot read {error}")
            else:
                context.record.step_failed("artifacts", Attempt(outcome="error", message=f"cannot read {error}"))

    matches: dict[str, dict[str, Entry]] = {}
    with reading():
        matches = context.agent.survey(suite.root, suite.failure_artifacts if after_failure else suite.handed_on)
    entries = {name: entry for found in matches.values() for name, entry in found.items()}
    missing, filled = set(), set(map(os.path.dirname, entries))
    # Links follow files, so that a file which a glob names through one has a real folder. Filled folders come last.
    for name, entry in sorted(entries.items(), key=lambda item: (item[0] in filled, item[1].link is not None)):
        with reading():
            if not has_plain_way(into, name) or not keep(name, entry):  # the names come from the code under test
                missing.add(name)
    for name in sorted(name for name, entry in entries.items() if entry.link is not None and name not in missing):
        if not after_failure and not artifacts.leads_to_one(cell, name):
            missing.add(name)
            context.record.notice("warning", f"{cell}: {_LINK_DANGLES.format(name=name)}")
    return [glob for glob, found in matches.items() if glob in suite.artifacts and missing.issuperset(found)]


def _was_there(original: Path, entry: Entry, began: float) -> bool:
    """Whether the checkout had it before the run, with that time. A copy of the source keeps times to the second."""
    with contextlib.suppress(OSError):
        status = original.stat(follow_symlinks=entry.link is None)
        return status.st_ctime < began and int(status.st_mtime) == entry.modified // 10**9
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
        if prebuilt and path.is_file() and not are_same(file, path):
            return NeedsResolved(cell.name, verdicts, {}, _SHADOWED.format(path=path))
        for mount in cell.runner.mounts:
            if path.is_relative_to(mount.target) and not cell.suite.source.is_relative_to(mount.target):
                return NeedsResolved(cell.name, verdicts, {}, _OUTSIDE.format(name=path.name, place=mount.source))
        for other, rival in others:
            if cell.likeness(other) == cell.likeness(best) and not are_same(file, rival):
                conflict = (
                    f"{best.name} and {other.name} each made a different {path.name}, and neither is closer to "
                    f"{cell.name}. Give them different paths."
                )
                return NeedsResolved(cell.name, verdicts, {}, conflict)
    return NeedsResolved(cell.name, verdicts, {path: offered[0][1] for path, offered in offers.items()})


def _deliver(context: LeaseContext, step: jobs.DeliverArtifacts, artifacts: Artifacts) -> None:
    files = sorted((placed(step.workspace, path), file) for path, file in step.files.items())
    for path, file in files:
        # On this machine, a link can lead to the user's own files.
        if step.workspace != Path("/") and not (place := path.parent.resolve()).is_relative_to(
            state_folder().resolve()
        ):
            message = _OUTSIDE.format(name=path.name, place=place)
            context.record.step_failed("artifacts", Attempt(outcome="error", message=message))
            return
        with _delivering(file):
            if file.is_symlink():
                context.agent.put_link(os.readlink(file), path, file.lstat().st_mtime_ns)
            elif is_folder(file):
                context.agent.put_folder(path)
            else:
                context.agent.put(file, path, artifacts.mode_of(file))
    for path, folder in (pair for pair in reversed(files) if is_folder(pair[1])):
        with _delivering(folder):
            context.agent.finish_folder(folder, path, artifacts.mode_of(folder))


@contextlib.contextmanager
def _delivering(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MachineError(f"the artifact {file.name} could not be delivered: {error}") from None
