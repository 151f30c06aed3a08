"""`accelci shell`: a run of one cell in which a shell takes the place of the tests."""

import contextlib
import os
import select
import shutil
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from accelci import events
from accelci.app.plan import plan_for
from accelci.app.run import info_of
from accelci.dispatch.options import CustomJob, Options
from accelci.dispatch.recording import Recording
from accelci.dispatch.run import dispatch
from accelci.dispatch.signals import Cancellation
from accelci.errors import MachineError, UsageError
from accelci.model import FAILURES, Run, Selection
from accelci.names import first_match
from accelci.plan.cells import Plan
from accelci.results.folder import RunFolder
from accelci.results.verdict import exit_status
from accelci.suites.context import LeaseContext, in_shell

_INTERACTIVE = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"]


def visit(workflow: Path, tests: list[str], cell: str | None, command: str | None) -> int:
    whole, latest = plan_for(workflow, Selection()), _latest_run()
    cell = cell or _likeliest_cell(whole, latest, tests)
    # Of the suites that it needs, only those that hand it files must run first.
    done = [each.info.suite for each in whole.cells if not each.suite.artifacts]
    plan = plan_for(workflow, Selection(cells=(cell,), tests=tuple(tests)), done)
    statuses: list[int] = []
    host = _last_host(latest, cell, tests)
    options = Options(
        custom_job=CustomJob(plan.selected[-1].name, lambda context: statuses.append(_converse(context, command)), host)
    )
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        info = replace(info_of(plan, workflow, None), id="shell")
        recording = Recording(RunFolder.create(info.id, Path(scratch)), _show)
        recording.emit(events.RunStarted(info=info))
        dispatch(info.id, plan, options, recording, Cancellation())
        recording.close()
    run = recording.results.run()
    if statuses or run.verdict == "cancelled":
        return statuses[0] if statuses else exit_status(run)
    causes = [f"{test.id}: {test.message}" for each in run.cells for test in each.tests if test.outcome != "passed"]
    if not causes:
        raise UsageError(f"{cell} has no test that matches {tests[0]!r}")
    raise MachineError(f"no shell could be opened. {causes[-1]}")


def _latest_run() -> Run | None:
    with contextlib.suppress(UsageError):
        return RunFolder.open(None).load()
    return None


def _likeliest_cell(plan: Plan, latest: Run | None, tests: list[str]) -> str:
    names = [cell.name for cell in plan.cells]
    seen = [
        (test.outcome not in FAILURES, cell.name)
        for cell in (latest.cells if latest else ())
        for test in cell.tests
        if cell.name in names and first_match(tests, test.id)
    ]
    if seen or len(names) == 1:
        return min(seen)[1] if seen else names[0]
    raise UsageError(f"say with --cell where the shell is to open. Choose from: {', '.join(names)}.")


def _last_host(latest: Run | None, cell: str, tests: list[str]) -> str | None:
    """Where the test ran in the latest run, by preference where it failed."""
    ran = [test for each in (latest.cells if latest else ()) if each.name == cell for test in each.tests]
    attempts = [attempt for test in ran if first_match(tests, test.id) for attempt in reversed(test.attempts)]
    return min(attempts, key=lambda attempt: attempt.outcome not in FAILURES).host if attempts else None


def _show(event: events.Event) -> None:
    match event:
        case events.Notice(level="info" | "warning"):
            print(event.text, file=sys.stderr)
        case events.WorkerStarted(job="shell"):
            devices = ",".join(map(str, event.devices)) or "none"
            print(f"{event.cell} on {event.host}, {event.vendor} devices: {devices}", file=sys.stderr)


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    settings = termios.tcgetattr(0)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _converse(context: LeaseContext, command: str | None) -> int:
    terminal, agent = os.isatty(0) and os.isatty(1), context.agent
    env = {"TERM": os.environ.get("TERM", "dumb"), "PS1": r"accelci[$ACCELCI_DEVICES] \w \$ "} if terminal else {}
    context.spawn(
        in_shell(command) if command else _INTERACTIVE, env=env, interactive="terminal" if terminal else "pipes"
    )
    size, inputs = os.terminal_size((0, 0)), [0]
    with _raw_terminal() if terminal else contextlib.nullcontext():
        while True:
            if terminal and size != (size := shutil.get_terminal_size()):
                agent.send({"op": "resize", "rows": size.lines, "columns": size.columns})
            if select.select(inputs, [], [], 0)[0]:
                typed = os.read(0, 1024)
                agent.send({"op": "input"}, typed)
                inputs = inputs if typed else []
            if frame := agent.receive(time.monotonic() + 0.01):
                with contextlib.suppress(OSError):
                    sys.stdout.buffer.write(frame[1])
                    sys.stdout.buffer.flush()
                if frame[0]["op"] == "exited":
                    status = agent.exit_of(frame).status or 0
                    return 128 - status if status < 0 else status
