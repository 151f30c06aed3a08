"""Doctor takes leases and starts containers only through a run in a scratch folder, so it meets what a run meets."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.causes import Cause, Why
from accelci.config.settings import Runner, Suite
from accelci.dispatch.jobs import CustomJob
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.model import CellInfo, CellResult, Run, Selection
from accelci.plan.cells import Cell, Plan
from accelci.suites.base import LeaseContext


class Framework(NamedTuple):
    """What PyTorch calls a vendor's parts."""

    plugin: str
    device: str
    collectives: str


FRAMEWORKS = {
    "cpu": Framework("torch", "cpu", "gloo"),
    "ascend": Framework("torch_npu", "npu", "hccl"),
    "mlu": Framework("torch_mlu", "mlu", "cncl"),
    "nvidia": Framework("torch", "cuda", "nccl"),
}
_NODES = {"ascend": "/dev/*davinci[0-9]*", "mlu": "/dev/cambricon_dev[0-9]*", "nvidia": "/dev/nvidia[0-9]*"}
_PULLING_SECONDS = 1800  # a cluster may have to pull the image
# Doctor neither waits long nor counts towards lifting a quarantine.
_RUNNER_OVERRIDES = {"busy_timeout": 10, "lift_quarantine_after": None, "secrets": ()}


def node_pattern(runner: Runner) -> str:
    """A glob for the leased devices' nodes. Empty where a test also sees those of other leases."""
    return "" if runner.backend == "local" or runner.privileged else _NODES.get(runner.vendor, "")


def scratch_run(
    parts: Sequence[tuple[Runner, Mapping[str, Any]]],
    *,
    job: Callable[[LeaseContext], None] | None = None,
    files: Mapping[str, str] = {},
    seconds: float = _PULLING_SECONDS,
    low_priority: bool = False,
) -> Run:
    """A cell for each runner and keys of a suite, in order. They do nothing, but the first does `job`."""
    with _cancellable() as cancellation, TemporaryDirectory(prefix="accelci-") as scratch:
        source = Path(scratch).resolve()
        for name, text in files.items():
            (source / name).write_text(text)
        cells = tuple(
            Cell(
                info=CellInfo(name=f"doctor/{number}", suite="doctor", runner=str(number)),
                suite=Suite.model_construct(kind="command", command="true", root=source, source=source, **keys),
                runner=runner.model_copy(update=_RUNNER_OVERRIDES),
            )
            for number, (runner, keys) in enumerate(parts)
        )
        plan = Plan(name="doctor", file=source / "doctor", timeout=seconds, selection=Selection(), cells=cells)
        custom = CustomJob(cells[0].name, job) if job else None
        options = Options(about={"project": "doctor"}, custom_job=custom, low_priority=low_priority)
        return run_plan(prepare_run(Workspace(plan.file), plan, options), cancellation)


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


def cause_of(cell: CellResult, kind: Why) -> Cause | None:
    """The first cause of that kind among those that kept the cell's command from running."""
    return next((found for test in cell.tests if test.cause for found in test.cause.find(kind)), None)


def failure_of(cell: CellResult) -> str:
    """Why it did not pass, in words."""
    return cell.tests[-1].message if cell.tests else "it never started"
