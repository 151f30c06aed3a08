"""What accelci itself costs, beside the tool that users would run instead."""

import json
import random
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.measure import BIN, Cost, Figure, Harness, check_junit

REPOSITORY = Path(__file__).parents[1]
_TURNS = 5


def _ratio(row: str, ours: Cost, theirs: Cost, bar: float | None) -> Figure:
    return Figure(row, ours.seconds / theirs.seconds, bar, f"{ours.seconds:.2f} s / {theirs.seconds:.2f} s")


def _in_turn(row: str, ours: Callable[[], Cost], theirs: Callable[[], Cost], bar: float) -> tuple[Figure, Cost]:
    """For commands of a few seconds, whose times vary: the medians of several turns. Also returns ours."""
    turns = [(theirs(), ours()) for _ in range(_TURNS)]
    their_median, our_median = (sorted(costs)[_TURNS // 2] for costs in zip(*turns, strict=True))
    return _ratio(row, our_median, their_median, bar), our_median


def _first_run(harness: Harness, passed: int) -> Cost:
    shutil.rmtree(harness.env["ACCELCI_STATE"], ignore_errors=True)
    return harness.accelci("run", passed=passed)


def _peer(harness: Harness, *argv: object, passed: int) -> Cost:
    """It is to write peer.xml."""
    cost = harness.time(*argv)
    check_junit(harness.root / "peer.xml", passed)
    (harness.root / "peer.xml").unlink()
    return cost


def _workflow(harness: Harness, slots: int = 2, **suite: object) -> None:
    harness.write("accelci.yaml", json.dumps({"runners": {"box": {"devices": slots}}, "suites": {"unit": suite}}))


def _empty_tests(harness: Harness, count: int) -> None:
    for file in range(count // 100):
        harness.write(f"test_{file}.py", "".join(f"def test_{n}(): pass\n" for n in range(100)))
    _workflow(harness, kind="pytest")
    harness.time(BIN / "pytest", "--collect-only")  # so that neither side pays for compiling them


def empty_tests(harness: Harness, seed: int) -> Iterator[Figure]:
    _empty_tests(harness, 2000)
    xdist = partial(_peer, harness, BIN / "pytest", "-n2", "--junitxml=peer.xml", passed=2000)
    figure, ours = _in_turn("2,000 empty tests / pytest -n2", partial(_first_run, harness, 2000), xdist, 1.0)
    yield figure
    _empty_tests(harness, 20_000)
    yield _ratio("20,000 empty tests / 2,000", _first_run(harness, 20_000), ours, 10)


def ctest_entries(harness: Harness, seed: int) -> Iterator[Figure]:
    harness.write("CTestTestfile.cmake", "".join(f"add_test(t{n} /bin/true)\n" for n in range(2000)))
    _workflow(harness, kind="ctest")
    ctest = partial(_peer, harness, "ctest", "-j2", "--output-junit", "peer.xml", passed=2000)
    yield _in_turn("2,000 CTest entries / ctest -j2", partial(_first_run, harness, 2000), ctest, 1.25)[0]


def _merge(harness: Harness, seed: int, count: int) -> Callable[[], Cost]:
    """Writes the cases, and returns what merges them."""
    failing = set(random.Random(seed).sample(range(count), count // 50))
    traceback = "".join(f"  File &quot;model/layer_{n}.py&quot;, line {n}, in forward\n" for n in range(12))
    with (harness.root / "cases.xml").open("w") as file:
        file.write('<testsuites><testsuite name="ops">')
        for n in range(count):
            failure = f'<failure message="off by {n % 40}">{traceback}</failure>' if n in failing else ""
            file.write(f'<testcase classname="ops.Test{n // 100}" name="test_{n}" time="0.01">{failure}</testcase>')
        file.write("</testsuite></testsuites>")
    return partial(harness.accelci, "merge", "cases.xml", passed=count - len(failing), failed=len(failing))


def merge(harness: Harness, seed: int) -> Iterator[Figure]:
    junit2html = partial(harness.time, BIN / "junit2html", "cases.xml", "cases.html")
    figure, ours = _in_turn("merge of 100,000 / junit2html", _merge(harness, seed, 100_000), junit2html, 0.75)
    if "test_99999" not in (harness.root / "cases.html").read_text():
        raise SystemExit("junit2html left cases out")
    yield figure
    yield Figure("merge of 100,000, MiB", ours.peak_mib, 250)
    yield _ratio("merge of 1,000,000 / 100,000", _merge(harness, seed, 1_000_000)(), ours, 12)


def help_text(harness: Harness, seed: int) -> Iterator[Figure]:
    ours, theirs = partial(harness.time, BIN / "accelci", "--help"), partial(harness.time, BIN / "pytest", "--help")
    yield _in_turn("--help / pytest --help", ours, theirs, 1.0)[0]


def deepspeed(harness: Harness, seed: int) -> Iterator[Figure]:
    frameworks, suite = REPOSITORY / ".venv-frameworks/bin", REPOSITORY / "testsuites/deepspeed"
    if not frameworks.exists():
        raise SystemExit("this row needs what `make frameworks` installs")
    harness.env["PATH"] = f"{frameworks}:{harness.env['PATH']}"
    lease = ["ACCELCI_VENDOR=cpu", "ACCELCI_DEVICES=0,1,2,3", "ACCELCI_DEVICE_COUNT=4", "LOCAL_SIZE=4"]
    lease += ["DS_ACCELERATOR=cpu", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29500"]
    # The suite imports DeepSpeed only in its ranks. Most suites import it in pytest's process too.
    for row, options, bar in (
        ("testsuites/deepspeed", "", 1.0),
        ("The same, imported early", "-p deepspeed", None),
    ):
        harness.env["PYTEST_ADDOPTS"] = options
        shutil.rmtree(harness.env["ACCELCI_STATE"], ignore_errors=True)
        theirs = harness.time("env", *lease, "pytest", f"--junitxml={harness.root}/plain.xml", cwd=suite)
        count = (harness.root / "plain.xml").read_text().count("<testcase ")
        check_junit(harness.root / "plain.xml", count)
        ours = harness.accelci("run", REPOSITORY / "workflows/frameworks.yaml", "--suite", "deepspeed", passed=count)
        yield _ratio(f"{row} / pytest", ours, theirs, bar)
