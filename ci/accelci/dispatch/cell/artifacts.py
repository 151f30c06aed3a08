"""Files that a cell hands on: fetching them, and choosing and delivering them for the cells that need it."""

import contextlib
import filecmp
import shutil
from collections.abc import Collection, Hashable, Mapping, Sequence
from pathlib import Path

from accelci.errors import MachineError
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.results.folder import RunFolder, file_name
from accelci.suites.context import LeaseContext

Stamped = tuple[Path, int]  # a file, and its time of change


class Ambiguous(Exception):
    pass


def artifacts_of(folder: RunFolder, cell: str) -> Path:
    return folder.path / "artifacts" / file_name(cell)


def present(context: LeaseContext) -> set[Stamped]:
    with contextlib.suppress(OSError):  # fetching will tell
        files = context.agent.list_files(context.suite.root, context.suite.artifacts)
        return {(context.suite.root / name, changed) for name, (_, _, changed) in files.items()}
    return set()


def fetch(context: LeaseContext, into: Path, of_others: Collection[Stamped], stale_before: float) -> list[str]:
    """Returns the globs that matched nothing."""
    root, unmatched = context.suite.root, []
    for pattern in context.suite.artifacts:
        try:
            files = context.agent.list_files(root, [pattern])
            files = {name: stamp for name, stamp in files.items() if (root / name, stamp[2]) not in of_others}
            # The names come from where the code under test runs.
            for name in (name for name in files if (into / name).resolve().is_relative_to(into.resolve())):
                context.agent.get(root / name, into / name)
                (into / name).chmod(files[name][0] & 0o755 | 0o600)
        except OSError as error:
            if error.errno is None:  # the agent could not read it
                context.record.step_failed("artifacts", Attempt(outcome="error", message=f"cannot read {error}"))
                continue
            shutil.rmtree(into, ignore_errors=True)
            raise MachineError(f"cannot keep the artifacts in {into}: {error.strerror}") from None
        if stale := next((name for name, (_, _, changed) in files.items() if changed < stale_before * 1e9), None):
            context.record.notice("warning", f"the artifact {stale} is older than this run: it may be another commit's")
        unmatched += [] if files else [pattern]
    return unmatched


def globs_of(cell: Cell) -> set[Path]:
    return {cell.suite.root / pattern for pattern in cell.suite.artifacts}


def contents(cell: Cell, suppliers: Sequence[Cell], given: Mapping[Path, Path]) -> dict[Path, Hashable]:
    """By path or glob, whose files must stay there while the cell runs."""
    makers: dict[Path, tuple[str, ...]] = {}
    for supplier in suppliers:
        makers |= {glob: (*makers.get(glob, ()), supplier.name) for glob in globs_of(supplier)}
    return {**makers, **given, **dict.fromkeys(globs_of(cell), cell.name)}


def choose(folder: RunFolder, cell: Cell, suppliers: Sequence[Cell]) -> dict[Path, Path]:
    """By where each lands, which is where it was made. Of several, it is that of the cell most like this one."""
    offers: dict[Path, list[tuple[Cell, Path]]] = {}
    for supplier in sorted(suppliers, key=cell.likeness, reverse=True):
        kept, root = artifacts_of(folder, supplier.name), supplier.suite.root
        target = root if root.is_relative_to(cell.suite.source) else cell.suite.root
        for file in sorted(path for path in kept.rglob("*") if path.is_file()):
            offers.setdefault(target / file.relative_to(kept), []).append((supplier, file))
    for path, ((best, file), *others) in offers.items():
        for other, rival in others:
            if cell.likeness(other) == cell.likeness(best) and not filecmp.cmp(file, rival, shallow=False):
                raise Ambiguous(
                    f"{best.name} and {other.name} each made a different {path.name}, and neither is closer to "
                    f"{cell.name}. Give them different paths."
                )
    return {path: offered[0][1] for path, offered in offers.items()}


def deliver(context: LeaseContext, files: Mapping[Path, Path]) -> None:
    for path, file in files.items():
        try:
            context.agent.put(file, path)
        except OSError as error:
            raise MachineError(f"the artifact {file.name} could not be delivered: {error}") from None
