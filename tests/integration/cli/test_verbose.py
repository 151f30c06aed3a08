import contextlib
import os
import pty
import re
import subprocess

RECORD = r"\d\d:\d\d:\d\d\.\d{3} accelci\.\S+: "


def streams(project, *args, env=None):
    return project.start(*args, env=env, stderr=subprocess.PIPE).communicate(timeout=120)


def test_the_log_is_on_standard_error_masked_and_only_when_asked_for(project):
    suites = {"unit": {"kind": "command", "command": "false"}, "swordfish": {"kind": "command", "command": "true"}}
    project.workflow(suites, {"secrets": ["WORD"]})
    env = {"WORD": "swordfish"}
    assert streams(project, "run", "--suite", "unit", env=env)[1] == ""

    for command in (["run", "--suite", "unit"], ["rerun"]):
        out, err = streams(project, *command, "--verbose", env=env)
        assert "FAILED" in out
        assert not re.search(RECORD, out)
        assert all(re.match(RECORD, line) for line in err.splitlines()), err
        assert "unit/box is selected" in err
        assert "***WORD***/box is left out" in err
        assert "swordfish" not in err


def test_in_a_terminal_the_log_goes_above_the_live_view(project):
    project.workflow({"unit": {"kind": "command", "command": "sleep 1"}})
    screen, terminal = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": "1"}
    process = project.start("run", "--verbose", env=env, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # EIO, once the run has ended
        while data := file.read(65536):
            shown += data
    assert process.wait() == 0
    assert b"\x1b[2K" in shown  # the live view erases its lines
    lines = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown.decode()).splitlines()
    [line] = [line for line in lines if "unit/box is selected" in line]
    assert re.match(f"note +{RECORD}", line)
