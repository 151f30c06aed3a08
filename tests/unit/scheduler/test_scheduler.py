"""Properties of the scheduler, on a simulated clock."""

import itertools
import random
from collections import Counter

import pytest

from accelci.scheduler.resources import chip_of, id_of, slice_name
from accelci.scheduler.scheduler import Scheduler
from accelci.scheduler.shapes import HostView, Reach, Shape, Unit
from accelci.vendors.topology import Groups, GroupsOfFour, Topology, pairs
from support.simulation import SimulatedRun, Simulation

CARDS = [f"npu:{n}" for n in range(8)]
CAPACITY = (65536, 24, 6)
TEMPLATES = [(8192, 3, 1), (16384, 6, 1), (32768, 12, 3)]
# Each with its rule, stated apart from the code that chooses.
WIRINGS = [
    (Topology(), lambda ids: True),
    (GroupsOfFour(), lambda ids: len(ids) == 8 or (len(ids) in (0, 1, 2, 4) and len({n // 4 for n in ids}) <= 1)),
    (Groups(pairs(range(8)), 2, "pairs"), lambda ids: len(ids) == 1 or all(n ^ 1 in ids for n in ids)),
]


def seeds(count):
    """`make test` tries the first tenth."""
    return [pytest.param(seed, marks=pytest.mark.slow if seed >= count // 10 else ()) for seed in range(count)]


def units(count, width, seconds=1.0, **shape):
    return {Unit(shape=Shape(cell="cell", width=width, **shape)): seconds for _ in range(count)}


def random_run(rng, name, hosts, topology):
    cards = sorted(rng.sample(CARDS, rng.choice([3, 6, 8, 8])))
    need = rng.choice([None, *TEMPLATES])
    singles = need and [slice_name(card, need, CAPACITY, n) for card in cards for n in range(8)]
    work = {}
    for _ in range(rng.randrange(1, 40)):
        shape = Shape(
            cell=rng.choice("ab"),
            width=rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 8]),
            locks=frozenset(rng.sample(["lock:x", "lock:y"], rng.choice([0, 0, 0, 0, 1, 2]))),
            alone=rng.random() < 0.1,
            avoid=frozenset((hosts[0], card) for card in rng.sample(CARDS, rng.choice([0, 0, 0, 2]))),
        )
        work[Unit(shape=shape, seconds=rng.uniform(0, 5), timed=rng.random() < 0.7)] = rng.lognormvariate(0, 1)
    reach = dict.fromkeys(hosts, Reach(cards, topology, singles))
    return SimulatedRun(name, work, reach, arrives=rng.choice([0, rng.uniform(0, 20)]), low_priority=rng.random() < 0.2)


def check_holders(simulation, _):
    for leases in simulation.leases.values():
        names = Counter(name for worker in leases for name in worker.resources)
        assert set(names.values()) <= {1}
        for chip, pieces in itertools.groupby(sorted(name for name in names if "/" in name), chip_of):
            needs = [map(int, piece.split("/")[1].split(".")) for piece in pieces]
            assert chip not in names
            assert all(sum(need) <= most for need, most in zip(zip(*needs, strict=True), CAPACITY, strict=True))


@pytest.mark.parametrize("seed", seeds(150))
def test_every_unit_runs_once_on_a_lease_that_breaks_no_rule(seed):
    rng = random.Random(seed)
    hosts, (topology, allowed) = ["one", "two"][: rng.randint(1, 2)], rng.choice(WIRINGS)
    runs = [random_run(rng, name, hosts, topology) for name in "ABC"[: rng.randint(1, 3)]]
    start_up, drained = rng.choice([0.1, 1, 5]), rng.uniform(0, 30)
    drains = [(hosts[0], drained, drained + 20)] * rng.randint(0, 1)
    simulation = Simulation(runs, start_up=start_up, on_decision=check_holders, drains=drains).run()
    assert not any(simulation.leases.values())
    for run in runs:
        assert Counter([unit for unit, *_ in run.done] + run.unplaceable) == Counter(list(run.units))
        ids = [id_of(card) for card in run.reach[hosts[0]].devices]
        for unit in run.unplaceable:
            wide_enough = (c for n in range(unit.shape.width, 9) for c in itertools.combinations(ids, n))
            assert not any(map(allowed, wide_enough))
        for unit, worker, began, ended in run.done:
            assert worker.shape == unit.shape
            assert not any(host == worker.host and start < began < end for host, start, end in drains)
            assert len(worker.devices) >= unit.shape.width
            assert allowed([id_of(device) for device in worker.devices])
            assert unit.shape.width == 1 or not any("/" in device for device in worker.devices)
            if unit.shape.alone:
                beside = [o for o, _, start, end in run.done if start < ended and began < end and o is not unit]
                assert unit.shape.cell not in {other.shape.cell for other in beside}


@pytest.mark.parametrize("seed", seeds(30))
def test_no_card_idles_while_a_unit_that_fits_waits_except_to_gather(seed):
    rng = random.Random(seed)
    work = {}
    for width in rng.sample([1, 2, 3, 4, 8], 3):
        work |= units(rng.randrange(1, 20), width, rng.uniform(0.5, 3))
    run = SimulatedRun("A", work, {"one": Reach(CARDS)})

    def check(simulation, _):
        workers = simulation.leases["one"]
        handed = {unit for unit, *_ in run.done} | {worker.first_unit for worker in workers}
        waiting = {unit.shape.width for unit in work if unit not in handed}
        free = 8 - sum(len(worker.devices) for worker in workers)
        without_worker = waiting - {worker.shape.width for worker in workers if not worker.retiring}
        assert not waiting or min(waiting) > free or max(without_worker, default=0) > free

    Simulation([run], on_decision=check).run()
    assert len(run.done) == len(work)


def busy_run(rng, name, topology):
    """Its tests take at most 3 s, and most runs have minutes of them."""
    cards, work = sorted(rng.sample(CARDS, rng.choice([4, 6, 8, 8, 8]))), {}
    for width in rng.sample([1, 2, 3, 4, 8], rng.randint(1, 3)):
        shape = Shape(cell=rng.choice("ab"), width=width, locks=frozenset(["lock:x"] * (rng.random() < 0.1)))
        for seconds in [rng.uniform(1, 3) for _ in range(rng.choice([1, 5, 160 // width]))]:
            work[Unit(shape=shape, seconds=seconds, timed=rng.random() < 0.8)] = seconds
    reach = {"one": Reach(cards, topology)}
    return SimulatedRun(name, work, reach, arrives=rng.uniform(0, 20), low_priority=rng.random() < 0.15)


@pytest.mark.parametrize("seed", seeds(60))
def test_runs_that_share_a_host_keep_no_card_idle_for_longer_than_a_few_turns(seed):
    rng = random.Random(seed)
    topology, _ = rng.choice(WIRINGS)
    runs = [busy_run(rng, name, topology) for name in "ABCDE"[: rng.randint(2, 5)]]
    idle_since = {}

    def check(simulation, _):
        assert all(simulation.now - since < 20 for since in idle_since.values())
        leased, wanted = {name for worker in simulation.leases["one"] for name in worker.resources}, {}
        for run in (run for run in runs if run.present):
            reach, handed = run.reach["one"], {unit for unit, *_ in run.done}
            free = [card for card in reach.devices if card not in leased]
            for shape in {unit.shape for unit in run.units.keys() - handed}:
                for card in (not shape.locks & leased and reach.choose(free, shape.width)) or ():
                    wanted[card] = idle_since.get(card, simulation.now)
        idle_since.clear()
        idle_since.update(wanted)

    Simulation(runs, start_up=0.5, on_decision=check).run()
    assert all(len(run.done) + len(run.unplaceable) == len(run.units) for run in runs)


@pytest.mark.parametrize("topology", [topology for topology, _ in WIRINGS], ids=["any", "fours", "pairs"])
def test_two_runs_with_even_shares_stop_taking_turns(topology):
    reach = {"one": Reach(CARDS, topology)}
    runs = [SimulatedRun("A", units(300, 4), reach), SimulatedRun("B", units(300, 4), reach, arrives=3)]
    Simulation(runs).run()
    assert not [worker for run in runs for _, worker, *_ in run.done if 20 < worker.started < 200]


@pytest.mark.parametrize(("timed", "low_priority"), [(True, False), (False, False), (True, True)])
def test_short_tests_fill_the_cards_that_a_wide_lease_waits_for(timed, low_priority):
    reach, shape = {"one": Reach(CARDS)}, Shape(cell="cell", width=1)
    lengths = [100, *[5] * 7, *[60] * 7, *[2] * 1000]
    work = {Unit(shape=shape, seconds=seconds if timed else 1, timed=timed): seconds for seconds in lengths}
    narrow = SimulatedRun("A", work, reach, low_priority=low_priority)
    wide = SimulatedRun("B", units(1, 8), reach, arrives=3)
    Simulation([narrow, wide]).run()
    assert wide.done[0][2] < (103 if timed else 106)
    assert sum(began <= 90 < ended for _, _, began, ended in narrow.done) == (1 if low_priority else 8)


@pytest.mark.parametrize("seed", seeds(40))
def test_any_run_fills_the_wait_of_a_wide_lease_and_delays_it_by_one_test_at_most(seed):
    rng, reach = random.Random(seed), {"one": Reach(CARDS)}
    long, wide_at = SimulatedRun("L", units(1, 1, 100), reach), rng.uniform(5, 20)
    narrow = [
        SimulatedRun(name, units(1000, 1, rng.uniform(1, 3)), reach, arrives=rng.uniform(1, 30))
        for name in "ABC"[: rng.randint(1, 3)]
    ]
    own = units(rng.choice([0, 20]), 1, 2)
    wide = SimulatedRun("W", units(1, 8) | own, reach, arrives=wide_at)
    Simulation([long, *narrow, wide]).run()
    assert next(began for unit, _, began, _ in wide.done if unit.shape.width == 8) < 110
    spans = [(began, ended) for run in (*narrow, wide) for _, _, began, ended in run.done]
    assert sum(max(0, min(ended, 100) - max(began, 40)) for began, ended in spans) > 0.8 * 7 * 60


@pytest.mark.parametrize("narrow_runs", [1, 2, 3])
def test_a_wide_unit_does_not_starve_behind_narrow_ones(narrow_runs):
    reach = {"one": Reach(CARDS)}
    narrow = [SimulatedRun(f"N{n}", units(2000, 1), reach) for n in range(narrow_runs)]
    wide = SimulatedRun("W", units(1, 8), reach, arrives=10)
    Simulation([*narrow, wide]).run()
    assert wide.done[0][2] < 25
    assert all(run.done[-1][3] > 200 for run in narrow)


def test_two_runs_get_even_shares_and_a_low_priority_run_yields_all():
    reach = {"one": Reach(CARDS)}
    for low_priority, expected in ((False, 4), (True, 8)):
        first = SimulatedRun("A", units(2000, 1), reach, low_priority=low_priority)
        second = SimulatedRun("B", units(400, 1), reach, arrives=10)
        Simulation([first, second]).run()
        assert sum(began <= 40 < ended for _, _, began, ended in second.done) == expected


@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_wide_test_that_waits_does_not_shrink_its_runs_share(width):
    reach = {"one": Reach(CARDS)}
    first, second = (
        SimulatedRun("A", units(2000, 1), reach),
        SimulatedRun("B", units(400, 1) | units(1, width), reach, 10),
    )
    Simulation([first, second]).run()
    assert sum(len(worker.devices) for _, worker, began, ended in second.done if began <= 40 < ended) in (3, 4)


def test_a_unit_that_waits_for_a_lock_does_not_keep_its_run_from_claiming_cards():
    reach, lock = {"one": Reach(CARDS[:2])}, frozenset(["lock:x"])
    holder, busy = SimulatedRun("A", units(1, 0, 100, locks=lock), reach), SimulatedRun("B", units(200, 1), reach)
    late = SimulatedRun("C", units(1, 2, locks=lock) | units(1, 1), reach, arrives=5)
    Simulation([holder, busy, late]).run()
    assert late.done[0][2] < 15


def test_a_retry_waits_for_other_cards_unless_there_are_none():
    avoid = frozenset(("one", card) for card in CARDS[:2])
    for cards, expected in ((CARDS[:4], CARDS[2:4]), (CARDS[:3], [CARDS[0], CARDS[2]])):
        run = SimulatedRun("A", units(1, 2, avoid=avoid), {"one": Reach(cards)})
        Simulation([run]).run()
        assert sorted(run.done[0][1].devices) == expected


@pytest.mark.parametrize("seed", seeds(10))
def test_runs_of_mixed_widths_with_no_history_keep_a_shared_host_in_tests(seed):
    rng, runs = random.Random(seed), []
    for n in range(4):
        widths = rng.sample([1] * 30 + [2] * 75 + [4] * 14 + [8], 40)
        tests = [(1, 30.0), *((width, min(6, rng.lognormvariate(0.2, 0.7))) for width in widths)]
        work = {Unit(shape=Shape(cell="cell", width=width)): seconds for width, seconds in tests}
        runs.append(SimulatedRun(f"run {n}", work, {"one": Reach(CARDS)}, arrives=10 * n))
    Simulation(runs, start_up=0.4, on_decision=check_holders).run()
    done = [(unit.shape.width, began, ended) for run in runs for unit, _, began, ended in run.done]
    assert sum(width * (ended - began) for width, began, ended in done) > 0.8 * 8 * max(done, key=lambda d: d[2])[2]


def test_a_long_test_that_begins_during_a_wait_leaves_no_card_idle():
    reach = {"one": Reach(CARDS)}
    first, filler = SimulatedRun("A", units(1, 1, 20), reach), SimulatedRun("B", units(1, 1, 100), reach, arrives=10)
    wide, short = SimulatedRun("W", units(1, 8), reach, arrives=3), SimulatedRun("S", units(999, 1, 2), reach, 12)
    Simulation([first, filler, wide, short]).run()
    assert filler.done[0][2] < 20
    assert sum(began <= 80 < ended for _, _, began, ended in short.done) >= 6
    assert wide.done[0][2] < filler.done[0][3] + 6


def test_tests_that_are_all_long_do_not_fill_a_wait_one_after_another():
    reach, rng = {"one": Reach(CARDS)}, random.Random(1)
    work = {Unit(shape=Shape(cell="cell", width=1)): rng.uniform(50, 70) for _ in range(200)}
    wide = SimulatedRun("W", units(1, 8), reach, arrives=200)
    Simulation([SimulatedRun("A", work, reach), wide]).run()
    assert wide.done[0][2] < 200 + 2 * 70


@pytest.mark.parametrize(("topology", "allowed"), WIRINGS, ids=["any", "fours", "pairs"])
def test_workers_start_on_the_devices_that_were_prewarmed_for_them(topology, allowed):
    scheduler = Scheduler("A")
    scheduler.add_host("one", 2)
    scheduler.allow("cell", "one", Reach(CARDS, topology))
    for unit in units(1, 8) | units(20, 4) | units(20, 2) | units(3, 1):
        scheduler.submit(unit)
    [wide], prewarmed = scheduler.decide(0).start, []
    while devices := scheduler.next_lease("cell", "one"):
        scheduler.add_prewarmed("cell", "one", devices)
        prewarmed.append(devices)
    assert Counter(map(len, prewarmed)) == {4: 2, 2: 4, 1: 3}
    assert all(allowed([*map(id_of, devices)]) and scheduler.may_use("cell", "one", devices) for devices in prewarmed)
    scheduler.next_unit(wide, 0)
    scheduler.ended(wide)
    assert {worker.devices for worker in scheduler.decide(1).start} == set(prewarmed[:2])
    scheduler.observe("one", HostView(drained=True))
    assert not any(scheduler.may_use("cell", "one", devices) for devices in prewarmed)


def test_a_worker_is_told_of_the_test_that_it_may_take_from_one_that_is_still_starting():
    scheduler = Scheduler("A")
    scheduler.add_host("one", 2)
    scheduler.allow("cell", "one", Reach(CARDS, WIRINGS[0][0]))
    for unit in units(2, 1):
        scheduler.submit(unit)
    ready, starting = scheduler.decide(0).start
    own, other = ready.first_unit, starting.first_unit
    assert scheduler.next_unit(ready, 0) == (own, other)
    assert scheduler.next_unit(ready, 1) == (other, None)
    assert scheduler.next_unit(starting, 2) is None
