"""The code of each step in `dispatch.jobs`, and the choice of the artifacts that a cell gets."""

import contextlib
import filecmp
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelci.backends.base import StepError
from accelci.backends.environments.builder import EnvironmentBuilder, raise_if_machine_fault
from accelci.dispatch import jobs
from accelci.dispatch.artifacts import Artifacts
from accelci.dispatch.messages import NeedsResolved, ResolveNeeds
from accelci.dispatch.recording import Recording
from accelci.errors import MachineError
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.suites.base import Kind, LeaseContext, in_shell

_WITHHELD = (
    "the artifact {name} of {supplier} held a secret, so the earlier run did not keep it. "
    "Keep the secret out of that file, or run both cells in one new run."
)


def run_step(step: jobs.Step[Any], kind: Kind, context: LeaseContext, artifacts: Artifacts, cell: str) -> object:
    match step:
        case jobs.ListTests():
            return kind.list(context)
        case jobs.FindArtifacts():
            return _find(context)
        case jobs.FetchArtifacts():
            return _fetch(context, step, artifacts, cell)
        case jobs.DeliverArtifacts(files):
            _deliver(context, files)
        case jobs.WarmUp():
            kind.warm_up(context)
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


def _find(context: LeaseContext) -> frozenset[jobs.FileVersion]:
    with contextlib.suppress(OSError):  # fetching will tell
        files = context.agent.list_files(context.suite.root, context.suite.artifacts)
        return frozenset((context.suite.root / name, changed) for name, (_, _, changed) in files.items())
    return frozenset()


def _fetch(context: LeaseContext, step: jobs.FetchArtifacts, artifacts: Artifacts, cell: str) -> jobs.Fetched:
    root, into, unmatched = context.suite.root, artifacts.folder.artifacts(cell), []
    for pattern in context.suite.artifacts:
        try:
            files = context.agent.list_files(root, [pattern])
            files = {name: stamp for name, stamp in files.items() if (root / name, stamp[2]) not in step.of_others}
            # The names come from where the code under test runs.
            for name in (name for name in files if (into / name).resolve().is_relative_to(into.resolve())):
                with artifacts.draft() as copy:
                    context.agent.get(root / name, copy)
                    copy.chmod(files[name][0] & 0o755 | 0o600)
                    if withheld := artifacts.keep(cell, name, copy):
                        context.record.notice("warning", f"{cell}: {withheld}")
        except OSError as error:
            if error.errno is None:  # the agent could not read it
                context.record.step_failed("artifacts", Attempt(outcome="error", message=f"cannot read {error}"))
                continue
            shutil.rmtree(into, ignore_errors=True)
            raise MachineError(f"cannot keep the artifacts in {into}: {error.strerror}") from None
        if stale := next((name for name, (_, _, changed) in files.items() if changed < step.stale_before * 1e9), None):
            context.record.notice("warning", f"the artifact {stale} is older than this run: it may be another commit's")
        unmatched += [] if files else [pattern]
    return jobs.Fetched(unmatched, frozenset() if step.before is None else _find(context) - step.before)


def resolve_needs(recording: Recording, command: ResolveNeeds) -> NeedsResolved:
    """Each artifact goes where it was made. Of several with one path, it is that of the cell most like this one."""
    cell, results = command.cell, recording.results
    suppliers = [other for other in command.needed if results.holds(other.name)]
    verdicts = {other.name: results.cell(other.name).verdict for other in suppliers}
    offers: dict[Path, list[tuple[Cell, Path]]] = {}
    for supplier in sorted(suppliers, key=cell.likeness, reverse=True):
        root = supplier.suite.root
        target = root if root.is_relative_to(cell.suite.source) else cell.suite.root
        for name, file in recording.artifacts.of(supplier.name).items():
            if file is None:
                return NeedsResolved(cell.name, verdicts, {}, _WITHHELD.format(name=name, supplier=supplier.name))
            offers.setdefault(target / name, []).append((supplier, file))
    for path, ((best, file), *others) in offers.items():
        for other, rival in others:
            if cell.likeness(other) == cell.likeness(best) and not filecmp.cmp(file, rival, shallow=False):
                conflict = (
                    f"{best.name} and {other.name} each made a different {path.name}, and neither is closer to "
                    f"{cell.name}. Give them different paths."
                )
                return NeedsResolved(cell.name, verdicts, {}, conflict)
    return NeedsResolved(cell.name, verdicts, {path: offered[0][1] for path, offered in offers.items()})


def _deliver(context: LeaseContext, files: Mapping[Path, Path]) -> None:
    for path, file in files.items():
        try:
            context.agent.put(file, path)
        except OSError as error:
            raise MachineError(f"the artifact {file.name} could not be delivered: {error}") from None
