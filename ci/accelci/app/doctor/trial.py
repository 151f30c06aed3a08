"""One run of `on_cards.py` on a lease: in this process, or in a second accelci that is there to be killed."""

import contextlib
import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelci.app.doctor import on_cards
from accelci.app.doctor.scratch import FRAMEWORKS, failure_of, node_pattern, scratch_run
from accelci.causes import Why
from accelci.config.settings import Runner
from accelci.protocol.client import LEASE_VARIABLE, Exit
from accelci.suites.base import LeaseContext
from accelci.suites.endings import Ending, last_line

_SECONDS = 300  # HCCL alone waits 140 s for a rank
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Trial:
    """What the program found on one lease."""

    failure: str = ""
    lacks_framework: bool = False
    devices: tuple[int, ...] = ()  # empty where a cluster does not tell their ids
    width: int = 0
    ports: range = range(0)
    tag: str = ""
    memory_mb: int | None = None  # of its first device, as torch sees it
    no_slices: bool = False  # the host can make none
    output: str = field(default="", repr=False)


def run_trial(runner: Runner, work: str, **keys: Any) -> Trial:
    """`keys` are those of a suite."""

    def job(context: LeaseContext) -> Trial:
        report = _start(context, runner, work)
        return _ended(context, report, context.wait(_SECONDS))

    return _on_lease(runner, job, keys)


def _on_lease(runner: Runner, job: Callable[[LeaseContext], Trial], keys: dict[str, Any]) -> Trial:
    trials: list[Trial] = []
    files = {"on_cards.py": Path(on_cards.__file__).read_text()}
    run = scratch_run([(runner, keys)], job=lambda context: trials.append(job(context)), files=files)
    no_slices = any(found for warning in run.warning_causes.values() for found in warning.find(Why.NO_SLICES))
    return replace(trials[-1], no_slices=no_slices) if trials else Trial(failure=failure_of(run.cells[0]))


def _start(context: LeaseContext, runner: Runner, work: str) -> Path:
    framework, report = FRAMEWORKS[runner.vendor], Path(context.agent.folder).with_name("report")
    names = framework.device, framework.plugin, framework.collectives, node_pattern(runner)
    context.spawn([context.python, "on_cards.py", str(report), work, *names])
    return report


def _lease_of(context: LeaseContext) -> Trial:
    devices = tuple(map(int, filter(None, context.env["ACCELCI_DEVICES"].split(","))))
    return Trial(devices=devices, width=context.width, ports=context.ports, tag=context.env[LEASE_VARIABLE])


def _ended(context: LeaseContext, report: Path, ending: Ending) -> Trial:
    trial = replace(_lease_of(context), output=ending.exit.output.decode(errors="replace"))
    if not ending.clean:
        words = ending.in_words("it") if ending.crashed else last_line(ending.exit.output)
        return replace(trial, failure=words, lacks_framework=ending.exit.status == on_cards.NO_FRAMEWORK)
    with tempfile.TemporaryDirectory(prefix="accelci-") as folder:
        context.agent.get(report, Path(folder, "report"))
        said = Path(folder, "report").read_text()
    return replace(trial, memory_mb=int(said) if said.isdigit() else None)


class Holder:
    """Owns a second accelci, whose test computes on one device for as long as that process lives."""

    def __init__(self, process: "subprocess.Popen[bytes]", runner: Runner) -> None:
        assert process.stdin
        self._process = process
        pickle.dump(runner, process.stdin)
        process.stdin.flush()
        self.trial = self._next()  # once it holds its device, or has failed

    @classmethod
    @contextlib.contextmanager
    def start(cls, runner: Runner) -> Iterator["Holder"]:
        # A process that is killed leaves its scratch folders, so it gets a place that we remove.
        with (
            tempfile.TemporaryDirectory(prefix="ac", ignore_cleanup_errors=True) as scratch,
            subprocess.Popen(
                [sys.executable, "-m", __name__],
                cwd="/",
                env={**os.environ, "TMPDIR": scratch},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            ) as process,
        ):
            yield cls(process, runner)

    def _next(self) -> Trial:
        assert self._process.stdout
        with contextlib.suppress(EOFError):
            trial: Trial = pickle.load(self._process.stdout)
            return trial
        return Trial(failure=f"the second accelci ended with status {self._process.wait()}")

    def failure(self) -> str:
        """Why its test has stopped computing, if it has."""
        assert self._process.stdout
        return self._next().failure if select.select([self._process.stdout], [], [], 1)[0] else ""

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def _tell(trial: Trial) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), pickle.dumps(trial))


def _hold(runner: Runner) -> None:
    """Tells its trial once the device is held, and again if that fails. It ends when its input does."""
    told: list[Trial] = []

    def job(context: LeaseContext) -> Trial:
        report, began, holding = _start(context, runner, "hold"), time.monotonic(), False
        while not select.select([sys.stdin], [], [], 0)[0]:
            if isinstance(ended := context.agent.receive(time.monotonic() + _POLL_SECONDS), Exit):
                told.append(_ended(context, report, Ending(exit=ended, seconds=0)))
                _tell(told[0])
                return told[0]
            if not holding and (holding := bool(context.agent.list_files(report.parent, [report.name]))):
                _tell(_lease_of(context))
            if not holding and time.monotonic() - began > _SECONDS:
                break
        context.agent.kill()
        return Trial(failure=f"it did not compute within {_SECONDS} s")

    trial = _on_lease(runner, job, {})
    if not told:
        _tell(trial)


if __name__ == "__main__":
    from accelci.app.doctor import trial as imported  # or what it pickles would name the module __main__

    imported._hold(pickle.load(sys.stdin.buffer))
