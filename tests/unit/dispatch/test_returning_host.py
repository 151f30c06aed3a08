"""A host that is lost and comes back, in the real loop."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from accelci import events
from accelci.causes import Why
from accelci.config.settings import Requires
from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from accelci.dispatch.targets import Target, Toolkit
from support.fake_executor import FakeExecutor, FakeHost, _Exit, cell


class Restarts(FakeExecutor):
    """A restart empties the host. It keeps, by host and start, what was built and which tests ran there."""

    def __init__(self, count, cells=None, hosts=None, **options):
        super().__init__({f"t{n}": ["pass"] for n in range(count)}, cells, hosts, **options)
        self.starts, self.built, self.ran = Counter(), set(), []

    def restart(self, name, at, seconds=None):
        def go_down():
            if not self.hosts[name].lost:
                self.hosts[name].lost = True
                self.starts[name] += 1
                self._inbox.append(m.HostLost(name, Why.HOST_LOST(host=name), may_return=True))
                if seconds:
                    self.after(seconds, lambda: self._come_back(name))

        self.after(at, go_down)
        return self

    def start_late(self, name, seconds=None):
        self.hosts[name].lost = True
        self._inbox.append(m.HostLost(name, Why.HOST_LOST(host=name), may_return=True))
        if seconds:
            self.after(seconds, lambda: self._come_back(name))
        return self

    def _come_back(self, name):
        self.hosts[name].lost = False
        self._inbox.append(m.HostReturned(name))

    def _prepare(self, of, name):
        if self.hosts[name].lost:
            self._inbox.append(m.CellPrepared(of.name, name, Why.HOST_LOST(host=name)))
            return
        super()._prepare(of, name)
        if isinstance((answer := self._inbox[-1]).result, Target):
            tree = (answer.result.tree, self.starts[name])
            self._inbox[-1] = replace(answer, result=replace(answer.result, tree=tree, may_return=True))

    def _wait(self, request, seconds):
        for step in super()._wait(request, seconds):
            yield step
            if request.target.tree[1] != self.starts[request.target.host]:
                raise _Exit(m.ExitReason.MACHINE_FAULT, Why.MACHINE_ERROR(text="the worker vanished"))

    def _result_of(self, request, step):
        if isinstance(step, jobs.Build):
            self.built.add((request.target.host, request.target.tree))
        return [] if isinstance(step, jobs.FetchArtifacts) else super()._result_of(request, step)

    def _attempt(self, request, devices, test, running):
        target = request.target
        assert not target.cell.suite.build or (target.host, target.tree) in self.built, "a test ran before the build"
        survivors = yield from super()._attempt(request, devices, test, running)
        self.ran.append((test, target.host, target.tree[1]))
        return survivors


def two_hosts():
    return {"a": FakeHost(cards=1), "b": FakeHost(cards=1)}


@pytest.mark.parametrize("build", [None, "make"])
@pytest.mark.parametrize("at", [n / 4 for n in range(1, 40)])
def test_the_only_host_is_waited_for_whenever_it_goes(at, build):
    run = Restarts(4, [cell(build=build)], {"a": FakeHost(cards=1)}).restart("a", at, 20).run()
    results = run.results()
    assert {test: results[test].outcome for test in run.tests} == dict.fromkeys(run.tests, "passed")
    assert run.result.verdict == "passed" or results["worker exit"].outcome == "not_run"
    assert run.cards_held == set()


def test_it_is_built_again_while_the_other_hosts_go_on():
    run = Restarts(60, [cell(build="make")], two_hosts()).restart("b", 6, 5)
    run.after(7, lambda: setattr(run, "step_seconds", 10))
    assert run.run().result.verdict == "passed"
    places = [(host, start) for _, host, start in run.ran]
    away = places[len(places) - places[::-1].index(("b", 0)) : places.index(("b", 1))]
    assert away.count(("a", 0)) >= 14
    assert places.count(("b", 1)) > 10


def test_no_run_waits_for_a_host_that_it_does_not_need():
    away = Restarts(10, hosts=two_hosts()).restart("b", 3).run()
    building = Restarts(10, [cell(build="make")], two_hosts()).restart("b", 5, 1)
    building.after(5, lambda: setattr(building, "step_seconds", 1000))
    for run in (away, building.run()):
        assert (run.result.verdict, run.seconds < 20, run.cards_held) == ("passed", True, set())


@pytest.mark.parametrize("at", [0.25, 0.5, 1.5, 4])
def test_a_host_that_stays_away_is_waited_for_a_minute(at):
    run = Restarts(9, [cell(build="make")]).restart("a", at).run()
    assert (run.result.verdict, 60 < run.seconds - at < 63) == ("inconclusive", True)


@pytest.mark.parametrize("drained_at", [0, 3])
@pytest.mark.parametrize(("down_for", "verdict"), [(600, "passed"), (None, "inconclusive")])
def test_a_drained_host_is_waited_for_until_the_runs_timeout(drained_at, down_for, verdict):
    run = Restarts(9, timeout=900).restart("a", 20, down_for)
    run.after(drained_at, lambda: run.drain("a"))
    run.after(700, lambda: down_for and run.drain("a", False))
    assert (run.run().result.verdict, 700 < run.seconds < 905) == (verdict, True)


def test_a_test_that_fits_only_that_host_waits_for_it():
    run = Restarts(12, hosts={"a": FakeHost(cards=1), "b": FakeHost()}, widths={"t0": 2, "t1": 2, "t2": 2})
    assert run.restart("b", 2.5, 30).run().result.verdict == "passed"


@pytest.mark.parametrize("up_at", [0.01, 1.5, 3, 10])
def test_a_host_that_is_down_at_the_start_joins_and_takes_the_tests_that_fit_only_there(up_at):
    run = Restarts(40, [cell(build="make")], {"a": FakeHost(cards=1), "b": FakeHost()}, widths={"t0": 2})
    run.start_late("b", up_at).run()
    assert [run.outcomes()[test] for test in run.tests] == ["passed"] * 40
    assert len([test for test, host, _ in run.ran if host == "b"]) > 10


@pytest.mark.parametrize(("hosts", "passed"), [("b", 0), ("ab", 3)])
def test_a_host_that_never_answered_is_not_waited_for(hosts, passed):
    run = Restarts(4, hosts={name: FakeHost(cards=1) for name in hosts}, widths={"t0": 2}).start_late("b").run()
    assert (run.result.verdict, len(run.ran), run.seconds < 10) == ("inconclusive", passed, True)


def test_artifacts_that_went_with_the_host_still_count_as_lost():
    run = Restarts(9, [cell(artifacts=("out/*",))]).restart("a", 4, 5).run()
    assert [run.outcomes()[test] for test in run.tests] == ["passed"] * 9
    assert run.result.verdict == "inconclusive"


@pytest.mark.parametrize("at", [n / 2 for n in range(1, 16)])
def test_no_test_runs_without_the_files_of_its_fixture(at):
    run = Restarts(6, hosts={"a": FakeHost(cards=1)})
    run.requires = dict.fromkeys(["t1", "t2", "t3"], ("t0",))
    starts = {test: start for test, _, start in run.restart("a", at, 5).run().ran}
    assert all(starts[test] == starts["t0"] for test in run.requires if test in starts)
    assert (run.outcomes()["t4"], run.outcomes()["t5"]) == ("passed", "passed")
    assert run.result.verdict == "inconclusive" or len(starts) == 6


def test_a_build_that_fails_there_is_red_and_gets_no_test():
    run = Restarts(20, [cell(build="make")], two_hosts()).restart("b", 6, 2)
    run.after(6, lambda: run.failing_builds.add("unit"))
    assert run.run().result.verdict == "failed"
    assert ("b", 1) not in {(host, start) for _, host, start in run.ran}


@pytest.mark.parametrize(("toolkit", "rejoins"), [("8.1", True), ("7.0", False)])
def test_its_toolkit_must_still_meet_the_requirements(monkeypatch, toolkit, rejoins):
    run = Restarts(20, [cell(requires=Requires(toolkit=">=8"))], two_hosts()).restart("b", 6, 2)
    run.after(
        6, lambda: monkeypatch.setattr("support.fake_executor.Toolkit", lambda *_: Toolkit({}, {"toolkit": toolkit}))
    )
    assert run.run().result.verdict == "passed"
    assert (("b", 1) in {(host, start) for _, host, start in run.ran}) == rejoins


@pytest.mark.parametrize("first_seed", range(0, 200, 100))
def test_whenever_hosts_come_and_go_the_run_ends_and_each_test_has_one_true_outcome(first_seed):
    for seed in range(first_seed, first_seed + 100):
        rng = random.Random(seed)
        vendor, build = rng.choice(["nvidia", "cpu"]), rng.choice([None, "make"])
        cells = [
            cell(f"c{n}", vendor, build=build, session=rng.choice(["auto"] * 3 + ["plain"]))
            for n in range(rng.randint(1, 3))
        ]
        hosts = {name: FakeHost(cards=rng.randint(1, 3)) for name in "abc"[: rng.randint(1, 3)]}
        run = Restarts(rng.randint(1, 12), cells, hosts, widths={"t0": rng.randint(1, 2)}, seed=seed)
        is_drained = rng.random() < 0.3  # it is then waited for without end, so it must come back
        for _ in range(rng.randint(1, 4)):
            run.restart(rng.choice([*hosts]), rng.uniform(0, 15), rng.choice([None, 0.01, 1, 3, 70][is_drained:]))
        if len(hosts) > 1 and rng.random() < 0.3:
            run.start_late("b", rng.choice([None, 0.01, 2, 6]))
        if rng.random() < 0.2:
            run.cancel_after(rng.uniform(0, 15))
        if is_drained:
            run.after(rng.uniform(0, 10), lambda run=run: run.drain("a"))
            run.after(30, lambda run=run: run.drain("a", False))
        assert (run.run().cards_held, run.seconds < 400) == (set(), True), seed
        finals = Counter((e.cell, e.test) for e in run.events if isinstance(e, events.AttemptFinished) and e.final)
        assert set(finals.values()) <= {1}, seed
        for each in run.result.cells:
            assert each.verdict != "failed", seed
            ran = [
                test
                for test in run.tests
                if (each.name, test) in finals or run.outcomes(each.name).get(test) == "skipped"
            ]
            assert each.verdict != "passed" or len(ran) == len(run.tests), seed
