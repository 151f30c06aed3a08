"""Tests on several hosts, in the simulation."""

import pytest

from accelci.scheduler.shapes import Reach, Shape, Unit
from support.simulation import SimulatedRun, Simulation, limit_of, runs_with_gangs


def hosts(*names):
    return {name: Reach([f"npu:{card}" for card in range(4)]) for name in names}


def units(count, seconds, *, width, nodes=1):
    shape = Shape(cell="cell", width=width, nodes=nodes)
    return {Unit(shape=shape, seconds=seconds + n % 5, timed=True): seconds + n % 5 for n in range(count)}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_runs_with_gangs_run_each_test_once_on_distinct_hosts(seed):
    runs = runs_with_gangs(seed, hosts=5, runs=3, tests=12, apart=30)
    simulation = Simulation(runs, tick=2).run()
    for run in runs:
        assert sorted(id(unit) for unit, *_ in run.done) == sorted(map(id, run.units))
        assert all(
            len({each.host for each in worker.gang or [worker]}) == unit.shape.nodes for unit, worker, *_ in run.done
        )
    assert simulation.now < 2 * limit_of(runs)


def test_runs_that_list_the_same_hosts_in_other_orders_take_turns():
    runs = [SimulatedRun(order, units(3, 10, width=4, nodes=2), hosts(*order)) for order in ("ab", "ba")]
    Simulation(runs).run()
    starts = sorted((began, run.name) for run in runs for _, _, began, _ in run.done)
    assert len(starts) == 6
    assert {name for _, name in starts[:3]} == {"ab", "ba"}


@pytest.mark.parametrize("others", [1, 2])
def test_a_gang_does_not_starve_behind_small_tests(others):
    small = [SimulatedRun(f"small {n}", units(300 // others, 10, width=1), hosts(*"abc")) for n in range(others)]
    gang = SimulatedRun("gang", units(1, 10, width=4, nodes=3), hosts(*"abc"), arrives=25)
    simulation = Simulation([*small, gang], tick=1).run()
    [(_, _, began, _)] = gang.done
    assert began < gang.arrives + 40 < simulation.now / 4


def test_a_host_stays_in_use_while_a_gang_waits_long_for_another():
    long = SimulatedRun("long", units(1, 300, width=4), hosts("a"))
    gang = SimulatedRun("gang", units(1, 10, width=4, nodes=2), hosts("a", "b"), arrives=5)
    small = SimulatedRun("small", units(40, 3, width=1), hosts("b"), arrives=30)
    Simulation([long, gang, small], tick=1).run()
    assert max(ended for *_, ended in small.done) < 150
    assert 300 < gang.done[0][2] < 310
