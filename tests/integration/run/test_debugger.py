"""`--pdb` and `watch` in a real terminal."""

import os
import select
import time

import pytest

from support.backends import wait_for_start
from support.project import wait_until


class Terminal:
    def __init__(self, project, *args):
        self._own, theirs = os.openpty()
        self.process = project.start(*args, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
        os.close(theirs)
        self.screen, self._read = "", 0

    def expect(self, text):
        def shown():
            if select.select([self._own], [], [], 0.1)[0]:
                self.screen += os.read(self._own, 65536).decode()
            return text in self.screen[self._read :]

        try:
            wait_until(shown)
        except OSError:
            pytest.fail(f"no {text!r} in: {self.screen}")
        self._read = self.screen.index(text, self._read) + len(text)

    def type(self, line):
        self.expect("(Pdb) ")
        os.write(self._own, f"{line}\n".encode())


def test_a_failure_stops_in_the_debugger_which_holds_off_the_timeout(backend):
    project = backend.project
    source = "import os\ndef test_it():\n    cards = os.environ['ACCELCI_DEVICE_COUNT']\n    assert cards == 'none'"
    project.pytest_suite(f"{source}\ndef test_later(): breakpoint()", devices=2, timeout=3)
    terminal = Terminal(project, "run", "--pdb")
    terminal.expect("assert '2' == 'none'")
    time.sleep(4)
    terminal.type("p cards * 3")
    terminal.expect("'222'")
    terminal.type("nonsense\x03\x1b[A + '!'")  # Ctrl-C, and the up arrow
    terminal.expect("'222!'")
    terminal.type("c")
    terminal.expect("test_later")
    terminal.type("c")
    terminal.expect("Report:")
    run = project.finished(terminal.process.args, terminal.process.wait(), "")
    assert run.expect(1).outcomes() == {"test_it": "failed", "test_later": "passed"}


@pytest.mark.parametrize("isolate", ["none", "test"])
def test_quitting_the_debugger_keeps_the_failure_and_stops_the_cell(project, isolate):
    project.pytest_suite("def test_it(): assert 1 == 2\ndef test_later(): pass", devices=2, isolate=isolate)
    run = project.accelci("run", "--", "--pdb").expect(1)  # no input is the same as `q`
    assert run.outcomes() == {"test_it": "failed", "test_later": "not_run"}


def test_a_breakpoint_needs_pdb_and_quitting_there_is_no_error(project, tmp_path):
    project.pytest_suite("def test_it():\n    breakpoint()\n    pass")
    assert "Use --pdb" in project.accelci("run").expect(1).output
    (typed := tmp_path / "typed").write_text("q\n")
    with typed.open() as stdin:
        run = project.finish(project.start("run", "--pdb", stdin=stdin)).expect(3)
    assert run.outcomes() == {"test_it": "not_run"}


@pytest.mark.extended
def test_a_live_run_is_followed_and_asked_for_stacks_and_nothing_changes(backend):
    project, token = backend.project, "hf_0123456789abcdefghij"
    source = """
        import os, time
        def until(name):
            while not os.path.exists(name): time.sleep(0.05)
        def test_slow():
            print("step 1", os.environ["HF_TOKEN"])
            until("never")
        """
    project.env["HF_TOKEN"] = token
    project.pytest_suite(source, {"secrets": ["HF_TOKEN"]})
    process = project.start("run")
    wait_for_start(project, "test_slow")
    watch = Terminal(project, "watch")
    watch.expect("step 1 ***")
    folder = project.root / "reports/latest"
    assert [log.read_text() for log in folder.glob("logs/*/*.log")] == ["step 1 ***\n"]
    before = sorted(folder.rglob("*"))
    stacks = project.accelci("watch", "--stacks").expect(0).output
    assert all(words in stacks for words in ("test_it.py::test_slow (for", "in until"))
    assert "RUNNING: 0 of 1 test" in project.accelci("report").expect(0).output
    assert "step 1 ***" in project.accelci("logs", "test_slow").expect(0).output
    assert "running" in project.accelci("runs").expect(0).output
    assert (sorted(folder.rglob("*")), process.poll()) == (before, None)
    process.terminate()
    watch.expect("CANCELLED by SIGTERM")
    assert (project.finish(process).log("test_slow"), watch.process.wait()) == ("step 1 ***\n", 143)
    assert watch.screen.count("step 1") == 1
