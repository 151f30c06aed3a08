"""A run in a scratch folder. Doctor takes leases and starts containers only this way, so it meets what a run meets."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from accelci.app.doctor.findings import Finding
from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.causes import Cause, Why
from accelci.config.settings import Runner, Suite
from accelci.dispatch.jobs import CustomJob
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.model import CellInfo, CellResult, Run, Selection
from accelci.plan.cells import Cell, Plan
from accelci.suites.context import LeaseContext

_PULLING_SECONDS = 1800  # a cluster may have to pull the image
# Doctor neither waits long nor counts towards lifting a quarantine.
_RUNNER_OVERRIDES = {"busy_timeout": 10, "lift_quarantine_after": None, "secrets": ()}


@dataclass(frozen=True)
class EmptyCell:
    """A cell whose command does nothing. `keys` are its suite's."""

    runner: Runner
    keys: Mapping[str, Any] = field(default_factory=dict)


def scratch_run(
    parts: Sequence[EmptyCell],
    *,
    job: Callable[[LeaseContext], None] | None = None,
    files: Mapping[str, str] = {},
    seconds: float = _PULLING_SECONDS,
    low_priority: bool = False,
) -> Run:
    """Its cells are in the order of `parts`. `job` takes the place of the first one's command."""
    with _cancellable() as cancellation, TemporaryDirectory(prefix="accelci-") as scratch:
        source = Path(scratch).resolve()
        for name, text in files.items():
            (source / name).write_text(text)
        cells = tuple(_cell(number, part, source) for number, part in enumerate(parts))
        plan = Plan(name="doctor", file=source / "doctor", timeout=seconds, selection=Selection(), cells=cells)
        options = Options(custom_job=CustomJob(cells[0].name, job) if job else None, low_priority=low_priority)
        return run_plan(prepare_run(Workspace(plan.file), plan, options, "doctor"), cancellation)


@contextmanager
def _cancellable() -> Iterator[Cancellation]:
    """Between runs, a signal ends doctor at once."""
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    cancellation = Cancellation()
    try:
        yield cancellation
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if cancellation.signal:
        raise SystemExit(128 + cancellation.signal)


def _cell(number: int, part: EmptyCell, source: Path) -> Cell:
    return Cell(
        info=CellInfo(name=f"doctor/{number}", suite="doctor", runner=str(number)),
        suite=Suite.model_construct(kind="command", command="true", root=source, source=source, **part.keys),
        runner=part.runner.model_copy(update=_RUNNER_OVERRIDES),
    )


def cause_of(cell: CellResult, kind: Why) -> Cause | None:
    """The first cause of that kind among those that kept the cell's command from running."""
    return next((found for test in cell.tests if test.cause for found in test.cause.find(kind)), None)


def failure_of(cell: CellResult) -> str:
    """Why it did not pass, in words."""
    return cell.tests[-1].message if cell.tests else "it never started"


def never_started(cell: CellResult) -> Finding:
    return Finding("problem", "test", f"no test could start: {failure_of(cell)}", "Mend that, and run doctor again.")
