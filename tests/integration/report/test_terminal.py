import contextlib
import os
import pty
import subprocess
import sys

import pytest

from accelci import events
from accelci.report.text import printable
from support.runs import RunBuilder, attempt

# Shows a journal as a run would, waits for its input to close, and exits 7 as a run exits by its verdict.
REPLAY = """
import sys
from pathlib import Path
from accelci.report.progress import progress
from accelci.report.summary import print_summary
from accelci.results.folder import RunFolder
from accelci.results.folder import read_journal

folder = RunFolder(Path(sys.argv[1]))
with progress() as emit:
    for event in read_journal(folder.journal):
        emit(event)
    sys.stdin.read()
print_summary(folder.load(), folder)
sys.exit(7 if ("rich.live" in sys.modules) == sys.stdout.isatty() else 8)
"""


def replay(builder, path, **popen):
    command = [sys.executable, "-c", REPLAY, builder.save(path).path]
    return subprocess.Popen(command, **{"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, **popen})


def cards(*devices):
    return events.DevicesFound(runner="box", host="npu-01", vendor="ascend", devices=devices)


@pytest.mark.parametrize(("closed", "cause"), [(True, "Broken pipe"), (False, "nothing reads it")])
def test_a_closed_or_unread_pipe_changes_nothing(tmp_path, closed, cause):
    notices = [events.Notice(level="info", text="x" * 1000)] * 2000
    reader, writer = os.pipe()
    if closed:
        os.close(reader)
    process = replay(RunBuilder().add(*notices).tests({"t": "passed"}).end(signal=15), tmp_path, stdout=writer)
    os.close(writer)
    try:
        [line] = process.communicate(timeout=60)[1].splitlines()
    finally:
        process.kill()
        if not closed:
            os.close(reader)
    assert cause in line
    assert process.returncode == 7


def test_a_terminal_shows_cells_cards_and_the_time_left(tmp_path):
    running = "[bold]t[/oops]\x1b]0;x\x07"
    builder = RunBuilder().add(cards(0, 1, 2, 3)).tests({"bad": attempt("failed", "[red]why", seconds=60), running: []})
    builder.add(events.WorkerStarted(worker=2, cell="unit/box", host="npu-01", vendor="ascend", devices=(0, 1)))
    builder.add(events.AttemptStarted(worker=2, cell="unit/box", test=running))
    screen, terminal = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    process = replay(builder, tmp_path, stdin=subprocess.PIPE, stdout=terminal, env=env)
    os.close(terminal)
    seen = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
        while chunk := file.read(65536):
            seen += chunk
            if b"s left" in seen or b"no longer shown" in seen:
                process.stdin.close()
    assert process.wait(60) == 7, process.stderr.read()
    assert b"\x1b]" not in seen
    text = " ".join(printable(seen.decode()).split())
    assert "FAILED unit/box bad: failed after 1m 00s on npu-01 [4,5]: [red]why" in text
    assert "1/2 1 failed" in text
    assert "ascend npu-01 [0,1]" in text
    assert r"unit/box [bold]t[/oops]\x1b]0;x\x07" in text
    assert "ascend npu-01 [2,3] not in use" in text
