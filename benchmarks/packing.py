"""How full the cards are kept. The tests sleep in place of card work."""

import json
import random
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from accelci.scheduler.shapes import Reach, Shape, Unit
from benchmarks.measure import Figure, Harness, check_junit
from rig.host import Rig
from support.simulation import SimulatedRun, Simulation, limit_of, runs_with_gangs

SLOTS, FILES, IMPORT_SECONDS = 8, 20, 1.0
WIDTHS = [1] * 30 + [2] * 75 + [4] * 14 + [8]


def _seconds(rng: random.Random) -> float:
    return round(min(6.0, rng.lognormvariate(0.2, 0.7)), 3)


def some_tests(seed: int, count: int = len(WIDTHS)) -> list[tuple[int, float]]:
    """The width and the seconds of each."""
    rng = random.Random(seed)
    return [(width, _seconds(rng)) for width in rng.sample(WIDTHS, count)]


def write_suite(
    harness: Harness,
    tests: list[tuple[int, float]],
    runner: dict[str, object],
    import_seconds: float = IMPORT_SECONDS,
    folder: str = ".",
) -> float:
    """Returns the limit."""
    harness.write(f"{folder}/framework.py", f"import time\ntime.sleep({import_seconds})\n")
    for file in range(FILES):
        bodies = (
            f"@pytest.mark.devices({width})\ndef test_{n}():\n    time.sleep({seconds})\n"
            for n, (width, seconds) in enumerate(tests)
            if n % FILES == file
        )
        harness.write(f"{folder}/test_{file}.py", "import time, pytest, framework\n" + "".join(bodies))
    workflow = {"runners": {"box": runner}, "suites": {"unit": {"kind": "pytest"}}}
    harness.write(f"{folder}/accelci.yaml", json.dumps(workflow))
    return sum(width * seconds for width, seconds in tests) / SLOTS


def over_limit(row: str, seconds: float, limit: float, bar: float | None) -> Figure:
    return Figure(f"{row} / limit", seconds / limit, bar, f"{seconds:.1f} s / {limit:.1f} s")


def packing(harness: Harness, seed: int) -> Iterator[Figure]:
    limit = write_suite(harness, some_tests(seed), {"devices": SLOTS})
    for row, bar in (("Packing, first run", 1.35), ("Packing, with history", 1.20)):
        yield over_limit(row, harness.accelci("run", passed=len(WIDTHS)).seconds, limit, bar)
    with ThreadPoolExecutor(2) as both:
        costs = list(both.map(lambda _: harness.accelci("run", passed=len(WIDTHS)), range(2)))
    yield over_limit("Packing, two runs at once", max(cost.seconds for cost in costs), 2 * limit, 1.35)


def containers(harness: Harness, seed: int) -> Iterator[Figure]:
    with Rig.start() as rig:
        harness.env["DOCKER_HOST"] = rig.docker_host
        runner = {"devices": SLOTS, "backend": "docker", "image": rig.image, "network": "none"}
        limit = write_suite(harness, some_tests(seed), runner)
        for row, bar in (("Packing in containers, first run", None), ("Packing in containers, with history", 1.35)):
            yield over_limit(row, harness.accelci("run", passed=len(WIDTHS)).seconds, limit, bar)


def ctest_packing(harness: Harness, seed: int) -> Iterator[Figure]:
    """Each entry is one test in a pytest of its own, with its true cost."""
    limit = write_suite(harness, tests := some_tests(seed), {"devices": SLOTS})
    entries = (
        f"add_test(t{n} {sys.executable} -m pytest -q -W ignore test_{n % FILES}.py::test_{n})\n"
        f'set_tests_properties(t{n} PROPERTIES RESOURCE_GROUPS "{width},cards:1" COST {seconds * width})\n'
        for n, (width, seconds) in enumerate(tests)
    )
    harness.write("CTestTestfile.cmake", "".join(entries))
    cards = [{"cards": [{"id": str(n)} for n in range(SLOTS)]}]
    harness.write("cards.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": cards}))
    cost = harness.time("ctest", f"-j{SLOTS}", "--resource-spec-file", "cards.json", "--output-junit", "ctest.xml")
    check_junit(harness.root / "ctest.xml", len(tests))
    yield over_limit("Packing by CTest", cost.seconds, limit, None)


def shared_host(harness: Harness, seed: int) -> Iterator[Figure]:
    """Runs that meet on one simulated host. Each lists on all its cards for 20 s, and a worker takes 8 s to start."""
    rng, reach = random.Random(seed), {"host": Reach([f"npu:{n}" for n in range(SLOTS)])}

    def work() -> dict[Unit, float]:
        units = {Unit(shape=Shape(cell="cell", width=SLOTS, job="collection")): 20.0}
        for seconds in sorted((min(600, rng.lognormvariate(2.3, 1.3)) for _ in range(400)), reverse=True):
            shape = Shape(cell="cell", width=rng.choice(WIDTHS))
            units[Unit(shape=shape, seconds=seconds * rng.lognormvariate(0, 0.3), timed=True)] = seconds
        return units

    for count in (3, 5):
        runs = [SimulatedRun(f"run {n}", work(), reach, arrives=n * 300) for n in range(count)]
        simulated = Simulation(runs, start_up=8).run()
        if any(len(run.done) != len(run.units) for run in runs):
            raise SystemExit("the simulation did not run each test once")
        limit = sum(unit.shape.width * seconds for run in runs for unit, seconds in run.units.items()) / SLOTS
        yield over_limit(f"Simulated host, {count} runs", simulated.now, limit, None)


def simulation(harness: Harness, seed: int) -> Iterator[Figure]:
    """The packing row's tests on 64 hosts. A worker takes 1.5 s to start, and history knows each time to 10%."""
    rng, hosts = random.Random(seed), 64
    shapes = {width: Shape(cell="cell", width=width) for width in WIDTHS}
    real = [(rng.choice(WIDTHS), _seconds(rng)) for _ in range(100_000)]
    units = {
        Unit(shape=shapes[width], seconds=seconds * rng.uniform(0.9, 1.1), timed=True): seconds
        for width, seconds in real
    }
    longest_first = dict(sorted(units.items(), key=lambda entry: -entry[0].seconds))
    run = SimulatedRun("A", longest_first, {f"h{n}": Reach([f"npu:{n}" for n in range(SLOTS)]) for n in range(hosts)})
    simulated = Simulation([run], start_up=1.5).run()
    if sorted(map(id, units)) != sorted(id(unit) for unit, *_ in run.done):
        raise SystemExit("the simulation did not run each test once")
    yield over_limit("Simulated fleet", simulated.now, sum(w * s for w, s in real) / (hosts * SLOTS), 1.05)
    yield Figure("Simulated fleet, ms a decision", 1000 * simulated.deciding_seconds / simulated.decisions, 1.0)


def gangs(harness: Harness, seed: int) -> Iterator[Figure]:
    """Four runs on 64 simulated hosts, with tests of one, two and four nodes."""
    runs = runs_with_gangs(seed, hosts=64, runs=4, tests=1000, apart=60)
    simulated = Simulation(runs, start_up=2, tick=2).run()
    if any(len(run.done) != len(run.units) for run in runs):
        raise SystemExit("the simulation did not run each test once")
    yield over_limit("Simulated gangs", simulated.now, limit_of(runs), 1.15)
    yield Figure("Simulated gangs, longest s without a start", max(map(_longest_pause, runs)), None)


def _longest_pause(run: SimulatedRun) -> float:
    """For which the run had gangs of some size waiting, and started none of that size."""
    starts: dict[Shape, list[float]] = {}
    for unit, _, began, _ in run.done:
        if unit.shape.nodes > 1:
            starts.setdefault(unit.shape, [run.arrives]).append(began)
    return max(later - earlier for times in starts.values() for earlier, later in pairwise(times))
