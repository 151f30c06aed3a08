"""Timing a command, and checking that it gave the right outcomes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lxml import etree

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Figure:
    """One sample of one row."""

    row: str
    value: float
    bar: float | None = None
    detail: str = ""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_mib: float


class Harness:
    """A scratch folder with a state and a lock folder of its own."""

    def __init__(self, folder: Path) -> None:
        self.root = folder / "work"
        self.root.mkdir()
        self.prefix: list[str] = []  # starts accelci where the simulated cards are
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"ACCELCI_STATE": str(folder / "state"), "ACCELCI_LOCKS": str(folder / "locks")}

    def write(self, name: str, text: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def time(self, *argv: object, status: int = 0, cwd: Path | None = None) -> Cost:
        with tempfile.TemporaryFile() as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                [str(word) for word in argv], cwd=cwd or self.root, env=self.env, stdout=output, stderr=output
            )
            _, ended, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(ended)
            if process.returncode != status:
                output.seek(0)
                raise SystemExit(f"{argv} exited with {process.returncode}:\n{output.read()[-4000:].decode()}")
        return Cost(seconds, usage.ru_maxrss / 1024)

    def accelci(self, *args: object, passed: int, failed: int = 0) -> Cost:
        out = Path(tempfile.mkdtemp(dir=self.root.parent))
        cost = self.time(*self.prefix, BIN / "accelci", *args, "--out", out, status=int(failed > 0))
        check_junit(out / "junit.xml", passed, failed)
        if passed < 50_000:
            cells = json.loads((out / "results.json").read_text())["cells"]
            _check(out, Counter(test["outcome"] for cell in cells for test in cell["tests"]), passed, failed)
        return cost


def check_junit(file: Path, passed: int, failed: int = 0) -> None:
    outcomes: Counter[str] = Counter()
    for _, case in etree.iterparse(file, tag="testcase"):
        marks: Sequence[str] = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        outcomes[{"failure": "failed"}.get(marks[0], marks[0]) if marks else "passed"] += 1
        case.clear()
    _check(file, outcomes, passed, failed)


def _check(where: Path, outcomes: Counter[str], passed: int, failed: int) -> None:
    if outcomes != +Counter(passed=passed, failed=failed):
        raise SystemExit(f"{where} shows {dict(outcomes)}, not {passed} passed and {failed} failed")
