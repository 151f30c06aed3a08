"""A user's project in a scratch folder, driven through the real command."""

import json
import os
import re
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[2]
# A frame of the package, or the one at which the agent catches its own bugs. A user's test has neither.
OWN_FRAME = re.compile(r'File ".*/(accelci/(?!tests)(\w+/)*\w+|accelci_agent/guard)\.py", line \d+, in ')


def assert_no_crash(output):
    """Python exits with 1 after a traceback, as a red run does, so the status cannot tell them apart."""
    assert not OWN_FRAME.search(output), f"accelci printed a traceback of its own:\n{output}"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def holds(now, then):
    """Whether one run's JSON has all that an earlier one had. A later release may add fields."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items() if key != "format")
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


@dataclass
class Finished:
    status: int
    output: str
    folder: Path

    def __post_init__(self):
        assert_no_crash(self.output)

    @cached_property
    def results(self):
        return json.loads((self.folder / "results.json").read_text())

    def tests(self, cell=None):
        return {t["id"]: t for c in self.results["cells"] if cell in (None, c["name"]) for t in c["tests"]}

    def outcomes(self, cell=None):
        """By the last part of each id."""
        return {name.split("::")[-1]: test["outcome"] for name, test in self.tests(cell).items()}

    def test(self, name, cell=None):
        [found] = [test for full, test in self.tests(cell).items() if full == name or full.endswith(f"::{name}")]
        return found

    def log(self, name, attempt=-1):
        return (self.folder / self.test(name)["attempts"][attempt]["log"]).read_text(errors="replace")

    def expect(self, status):
        assert "Traceback (most recent call last):\n  File" not in self.output or status == 1, self.output
        assert self.status == status, self.output
        return self


class Project:
    def __init__(self, base):
        self.root = base / "project"
        self.root.mkdir()
        self.locks = base / "locks"
        self.program = [str(BIN / "accelci")]
        self.prefix = []  # put in front of accelci, such as a way into a simulated host
        self.runner = {"devices": 2}
        self.started = []
        outer = ("GITHUB_", "GITLAB_", "JENKINS_", "ATOMGIT_", "PYTEST_", "ACCELCI_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(outer)}
        self.env |= {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "ACCELCI_LOCKS": str(self.locks),
            "ACCELCI_STATE": str(base / "state"),
        }

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def workflow(self, suites, runner=None, file="accelci.yaml", **keys):
        """These suites, on one runner named `box`."""
        workflow = {"name": "ci", "runners": {"box": self.runner | (runner or {})}, "suites": suites, **keys}
        return self.write(file, yaml.safe_dump(workflow, sort_keys=False))

    def pytest_suite(self, source, runner=None, **keys):
        """One file of tests, as the cell `unit/box`."""
        self.write("test_it.py", source)
        self.workflow({"unit": {"kind": "pytest", **keys}}, runner)

    def git(self, *args):
        identity = ["-c", "user.name=accelci tests", "-c", "user.email=tests@example.invalid"]
        done = subprocess.run(["git", *identity, *args], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
            self.write(".gitignore", "reports/\n__pycache__/\n.pytest_cache/\n")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def start(self, *args, env=None, **popen):
        popen = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **popen}
        command = [*self.prefix, *self.program, *map(str, args)]
        process = subprocess.Popen(
            command, cwd=self.root, env=self.env | (env or {}), text=True, errors="replace", **popen
        )
        self.started.append(process)
        return process

    def finish(self, process, timeout=120):
        output, _ = process.communicate(timeout=timeout)
        return self.finished(process.args, process.returncode, output or "")

    def finished(self, args, status, output):
        folder = args[args.index("--out") + 1] if "--out" in args else "reports/latest"
        return Finished(status, output, (self.root / folder).resolve())

    def accelci(self, *args, env=None, timeout=120):
        return self.finish(self.start(*args, env=env), timeout)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.terminate()
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
