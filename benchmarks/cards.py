"""Eight simulated Ascend cards, alone and shared, in place and in containers. The tests sleep in place of card work."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from benchmarks.measure import BIN, Figure, Harness
from benchmarks.packing import SLOTS, WIDTHS, over_limit, some_tests, write_suite
from rig.host import Rig
from rig.tools import FakeTools
from support.project import wait_until


@dataclass
class CardHost:
    harness: Harness
    tools: FakeTools
    runner: dict[str, object]

    def show_cards(self, tool_seconds: float = 0) -> None:
        self.tools.ascend(range(SLOTS))
        tool = self.tools.path / "npu-smi"
        tool.write_text(tool.read_text().replace("\n", f"\nsleep {tool_seconds}\n", 1))


@contextlib.contextmanager
def in_place(harness: Harness) -> Iterator[CardHost]:
    tools = FakeTools(harness.root.parent / "tools")
    harness.env["PATH"] = f"{tools.path}:{harness.env['PATH']}"
    yield CardHost(harness, tools, {"vendor": "ascend"})


@contextlib.contextmanager
def in_containers(harness: Harness) -> Iterator[CardHost]:
    with Rig.start() as rig:
        for card in {*range(SLOTS)}.difference(rig.ascend_ids):
            subprocess.run([*rig.prefix, "cp", "--archive", "/dev/davinci0", f"/dev/davinci{card}"], check=True)
        harness.prefix, harness.env["DOCKER_HOST"] = rig.prefix, rig.docker_host
        yield CardHost(
            harness, rig.tools, {"vendor": "ascend", "backend": "docker", "image": rig.image, "network": "none"}
        )


def _one_run(host: CardHost, seed: int) -> Iterator[Figure]:
    """Each is a first run."""
    harness = host.harness
    for row, import_seconds, tool_seconds, bar in (
        ("Cards, 1 s import", 1, 0, 1.15),
        ("Cards, 5 s import", 5, 0, 1.35),
        ("Cards, 1 s import and 2 s tool", 1, 2, 1.25),
    ):
        host.show_cards(tool_seconds)
        limit = write_suite(harness, some_tests(seed), host.runner, import_seconds)
        shutil.rmtree(harness.env["ACCELCI_STATE"], ignore_errors=True)
        yield over_limit(row, harness.accelci("run", passed=len(WIDTHS)).seconds, limit, bar)


def _start(host: CardHost, name: str, width: int, seconds: float) -> "subprocess.Popen[bytes]":
    """Returns once its one test runs, or waits for its cards."""
    harness = host.harness
    write_suite(harness, [(width, seconds)], host.runner, folder=name)
    command = [*harness.prefix, BIN / "accelci", "run", f"{name}/accelci.yaml", "--out", f"{name}/out"]
    process = subprocess.Popen(command, cwd=harness.root, env=harness.env, stdout=subprocess.DEVNULL)
    journal = harness.root / name / "out/events.jsonl"
    wait_until(
        lambda: journal.exists() and any(each in journal.read_text() for each in ("attempt_started", "waits for"))
    )
    return process


def _beside_a_long_test(host: CardHost, seed: int) -> Iterator[Figure]:
    others = [_start(host, "long", 1, 45)]
    try:
        for row in ("A 2 s suite beside a 45 s test, s", "The same, with an 8-card test waiting, s"):
            write_suite(host.harness, [(1, 2 + len(others) / 1000)], host.runner, folder="short")  # a changed file
            yield Figure(row, host.harness.accelci("run", "short/accelci.yaml", passed=1).seconds, 10)
            others += [_start(host, "wide", SLOTS, 1)] if len(others) == 1 else []
    finally:
        for process in others:
            process.terminate()
            process.wait()


def _four_projects(host: CardHost, seed: int) -> Iterator[Figure]:
    """They start 10 s apart, with no history. The figure is the share of card time that is not in tests."""
    harness, work = host.harness, [[*some_tests(10 * seed + n, 40), (1, 30.0)] for n in range(4)]
    limit = sum(write_suite(harness, tests, host.runner, folder=f"project{n}") for n, tests in enumerate(work))

    def run(n: int) -> None:
        time.sleep(10 * n)
        harness.accelci("run", f"project{n}/accelci.yaml", passed=len(work[n]))

    began = time.monotonic()
    with ThreadPoolExecutor(len(work)) as projects:
        list(projects.map(run, range(len(work))))
    seconds = time.monotonic() - began
    yield Figure("Four projects, card time outside tests", 1 - limit / seconds, 0.2, f"{seconds:.1f} s / {limit:.1f} s")


def _benchmark(
    work: Callable[[CardHost, int], Iterator[Figure]], contained: bool
) -> Callable[[Harness, int], Iterator[Figure]]:
    def figures(harness: Harness, seed: int) -> Iterator[Figure]:
        with (in_containers if contained else in_place)(harness) as host:
            host.show_cards()
            for figure in work(host, seed):
                yield replace(figure, row=f"In containers: {figure.row}") if contained else figure

    return figures


_WORK = {"cards": _one_run, "beside_a_long_test": _beside_a_long_test, "four_projects": _four_projects}
BENCHMARKS = {
    name + "_in_containers" * contained: _benchmark(work, contained)
    for contained in (False, True)
    for name, work in _WORK.items()
}
