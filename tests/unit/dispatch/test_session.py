"""What the loop tells a cell's controller."""

from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from support.fake_executor import FakeExecutor, FakeHost, cell


def shown(entries):
    return [(entry["test"], "failure" in entry) for entry in entries if entry["op"] == "result"]


def test_each_test_is_shown_once_as_its_last_attempt():
    tests = {"flaky": ["fail", "pass"], "broken": ["fail"], "moved": ["lose worker", "pass"]}
    [told] = FakeExecutor(tests, [cell(retries=1)]).run().controllers.values()
    assert sorted(shown(told)) == [("broken", True), ("flaky", False), ("moved", False)]


def test_a_controller_whose_host_is_lost_starts_on_another_and_is_shown_everything():
    run = FakeExecutor({f"t{n}": ["pass"] for n in range(12)}, hosts={"a": FakeHost(), "b": FakeHost()})
    run.after(4, lambda: run.lose_host(next(c.target.host for c in run.commands if isinstance(c, m.AcquireLease))))
    first, second = run.run().controllers.values()
    assert 0 < len(shown(first)) < 12
    assert sorted(shown(second)) == sorted((test, False) for test in run.tests)
    assert run.result.verdict == "passed"


def test_a_stopped_cell_still_ends_its_session():
    run = FakeExecutor({"bad": ["fail"], "slow": ["hang"]}, max_failures=1).run()
    assert [command.reports for command in run.commands if isinstance(command, m.EndSession)] == [True]
    assert shown(*run.controllers.values()) == [("bad", True)]


def test_workers_take_the_lowest_number_that_no_cell_uses():
    run = FakeExecutor({f"t{n}": ["pass"] for n in range(4)}, [cell("a"), cell("b")], {"a": FakeHost(cards=4)}).run()
    in_use = {}
    for command in run.commands:
        if isinstance(command, m.StartWorker) and command.lease.number > 0:
            free = {*range(isinstance(command.job, jobs.WarmUp), 99)} - {*in_use.values()}  # it may go unused
            assert command.identity.numbers[0] == min(free) < command.identity.count
            [in_use[command.lease]] = command.identity.numbers
        elif isinstance(command, m.ReleaseLease):
            in_use.pop(command.lease, None)


def test_a_large_run_keeps_few_controllers_alive():
    run = FakeExecutor({"t": ["pass"]}, [cell(f"c{n}") for n in range(20)]).run()
    alive = most = 0
    for command in (each for each in run.commands if isinstance(each, m.LeaseCommand) and each.lease.number < 0):
        alive += isinstance(command, m.AcquireLease) - isinstance(command, m.ReleaseLease)
        most = max(most, alive)
    assert (most, run.result.verdict) == (8, "passed")


def test_a_plain_session_has_no_controller_and_runs_on_one_lease_of_the_widest_width():
    run = FakeExecutor({"narrow": ["pass"], "wide": ["pass"]}, [cell(session="plain")], widths={"wide": 2}).run()
    assert not run.controllers
    assert [[test.id for test in each.order.tests] for each in run.sent(m.RunOrder) if each.order] == [[*run.tests]]
    assert {result.width for result in run.results().values()} == {2}
