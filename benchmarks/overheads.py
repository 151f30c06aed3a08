"""What accelci itself costs, beside the tool that users would run instead."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import BIN, Bench, Cost, Figure, check_junit

REPOSITORY = Path(__file__).parents[1]


def _ratio(row: str, ours: Cost, theirs: Cost, bar: float) -> Figure:
    return Figure(row, ours.seconds / theirs.seconds, bar, f"{ours.seconds:.2f} s / {theirs.seconds:.2f} s")


def _workflow(bench: Bench, slots: int = 2, **suite: object) -> None:
    bench.write("accelci.yaml", json.dumps({"runners": {"box": {"devices": slots}}, "suites": {"unit": suite}}))


def _empty_tests(bench: Bench, count: int) -> None:
    for file in range(count // 100):
        bench.write(f"test_{file}.py", "".join(f"def test_{n}(): pass\n" for n in range(100)))
    _workflow(bench, kind="pytest")
    bench.time(BIN / "pytest", "--collect-only")  # so that neither side pays for compiling them


def empty_tests(bench: Bench, seed: int) -> Iterator[Figure]:
    _empty_tests(bench, 2000)
    theirs = bench.time(BIN / "pytest", "-n2", "--junitxml=xdist.xml")
    check_junit(bench.root / "xdist.xml", 2000)
    ours = bench.accelci("run", passed=2000)
    yield _ratio("2,000 empty tests / pytest -n2", ours, theirs, 1.0)
    _empty_tests(bench, 20_000)
    yield _ratio("20,000 empty tests / 2,000", bench.accelci("run", passed=20_000), ours, 10)


def ctest_entries(bench: Bench, seed: int) -> Iterator[Figure]:
    bench.write("CTestTestfile.cmake", "".join(f"add_test(t{n} /bin/true)\n" for n in range(2000)))
    _workflow(bench, kind="ctest")
    theirs = bench.time("ctest", "-j2", "--output-junit", "ctest.xml")
    check_junit(bench.root / "ctest.xml", 2000)
    yield _ratio("2,000 CTest entries / ctest -j2", bench.accelci("run", passed=2000), theirs, 1.25)


def _merge(bench: Bench, seed: int, count: int) -> Cost:
    failing = set(random.Random(seed).sample(range(count), count // 50))
    traceback = "".join(f"  File &quot;model/layer_{n}.py&quot;, line {n}, in forward\n" for n in range(12))
    with (bench.root / "cases.xml").open("w") as file:
        file.write('<testsuites><testsuite name="ops">')
        for n in range(count):
            failure = f'<failure message="off by {n % 40}">{traceback}</failure>' if n in failing else ""
            file.write(f'<testcase classname="ops.Test{n // 100}" name="test_{n}" time="0.01">{failure}</testcase>')
        file.write("</testsuite></testsuites>")
    return bench.accelci("merge", "cases.xml", passed=count - len(failing), failed=len(failing))


def merge(bench: Bench, seed: int) -> Iterator[Figure]:
    ours = _merge(bench, seed, 100_000)
    theirs = bench.time(BIN / "junit2html", "cases.xml", "cases.html")
    if "test_99999" not in (bench.root / "cases.html").read_text():
        raise SystemExit("junit2html left cases out")
    yield _ratio("merge of 100,000 / junit2html", ours, theirs, 0.75)
    yield Figure("merge of 100,000, MiB", ours.peak_mib, 250)
    yield _ratio("merge of 1,000,000 / 100,000", _merge(bench, seed, 1_000_000), ours, 12)


def help_text(bench: Bench, seed: int) -> Iterator[Figure]:
    yield _ratio("--help / pytest --help", bench.time(BIN / "accelci", "--help"), bench.time(BIN / "pytest", "-h"), 1.0)


def deepspeed(bench: Bench, seed: int) -> Iterator[Figure]:
    frameworks, suite = REPOSITORY / ".venv-frameworks/bin", REPOSITORY / "testsuites/deepspeed"
    if not frameworks.exists():
        raise SystemExit("this row needs what `make frameworks` installs")
    bench.env["PATH"] = f"{frameworks}:{bench.env['PATH']}"
    lease = ["ACCELCI_VENDOR=cpu", "ACCELCI_DEVICES=0,1,2,3", "ACCELCI_DEVICE_COUNT=4", "LOCAL_SIZE=4"]
    lease += ["DS_ACCELERATOR=cpu", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29500"]
    theirs = bench.time("env", *lease, "pytest", f"--junitxml={bench.root}/plain.xml", cwd=suite)
    count = (bench.root / "plain.xml").read_text().count("<testcase ")
    check_junit(bench.root / "plain.xml", count)
    ours = bench.accelci("run", REPOSITORY / "workflows/frameworks.yaml", "--suite", "deepspeed", passed=count)
    yield _ratio("testsuites/deepspeed / pytest", ours, theirs, 1.0)
