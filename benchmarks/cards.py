"""Eight simulated Ascend cards on the `local` backend, alone and shared. The tests sleep in place of card work."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measure import BIN, Figure, Harness
from benchmarks.packing import SLOTS, WIDTHS, over_limit, some_tests, write_suite
from rig.tools import FakeTools
from support.project import wait_until

RUNNER: dict[str, object] = {"vendor": "ascend"}


def _add_cards(harness: Harness, tool_seconds: float = 0) -> None:
    tools = FakeTools(harness.root.parent / "tools")
    tools.ascend(range(SLOTS))
    tool = tools.path / "npu-smi"
    tool.write_text(tool.read_text().replace("\n", f"\nsleep {tool_seconds}\n", 1))
    harness.env["PATH"] = f"{tools.path}:{harness.env['PATH']}"


def cards(harness: Harness, seed: int) -> Iterator[Figure]:
    """Each is a first run."""
    for row, import_seconds, tool_seconds, bar in (
        ("Cards, 1 s import", 1, 0, 1.15),
        ("Cards, 5 s import", 5, 0, 1.35),
        ("Cards, 1 s import and 2 s tool", 1, 2, 1.25),
    ):
        _add_cards(harness, tool_seconds)
        limit = write_suite(harness, some_tests(seed), RUNNER, import_seconds)
        shutil.rmtree(harness.env["ACCELCI_STATE"], ignore_errors=True)
        yield over_limit(row, harness.accelci("run", passed=len(WIDTHS)).seconds, limit, bar)


def _start(harness: Harness, name: str, width: int, seconds: float) -> "subprocess.Popen[bytes]":
    """Returns once its one test runs, or waits for its cards."""
    write_suite(harness, [(width, seconds)], RUNNER, folder=name)
    command = [BIN / "accelci", "run", f"{name}/accelci.yaml", "--out", f"{name}/out"]
    process = subprocess.Popen(command, cwd=harness.root, env=harness.env, stdout=subprocess.DEVNULL)
    journal = harness.root / name / "out/events.jsonl"
    wait_until(
        lambda: journal.exists() and any(each in journal.read_text() for each in ("attempt_started", "waits for"))
    )
    return process


def beside_a_long_test(harness: Harness, seed: int) -> Iterator[Figure]:
    _add_cards(harness)
    others = [_start(harness, "long", 1, 45)]
    try:
        for row in ("A 2 s suite beside a 45 s test, s", "The same, with an 8-card test waiting, s"):
            write_suite(harness, [(1, 2 + len(others) / 1000)], RUNNER, folder="short")  # so its file has changed
            yield Figure(row, harness.accelci("run", "short/accelci.yaml", passed=1).seconds, 10)
            others += [_start(harness, "wide", SLOTS, 1)] if len(others) == 1 else []
    finally:
        for process in others:
            process.terminate()
            process.wait()


def four_projects(harness: Harness, seed: int) -> Iterator[Figure]:
    """They start 10 s apart, with no history. The figure is the share of card time that is not in tests."""
    _add_cards(harness)
    work = [[*some_tests(10 * seed + n, 40), (1, 30.0)] for n in range(4)]
    limit = sum(write_suite(harness, tests, RUNNER, folder=f"project{n}") for n, tests in enumerate(work))

    def run(n: int) -> None:
        time.sleep(10 * n)
        harness.accelci("run", f"project{n}/accelci.yaml", passed=len(work[n]))

    began = time.monotonic()
    with ThreadPoolExecutor(len(work)) as projects:
        list(projects.map(run, range(len(work))))
    seconds = time.monotonic() - began
    yield Figure("Four projects, card time outside tests", 1 - limit / seconds, 0.2, f"{seconds:.1f} s / {limit:.1f} s")
