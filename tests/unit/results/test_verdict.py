"""Small scenarios in which several features meet, each with the verdicts that its runs must have."""

import pytest

from verdict_model.play import play
from verdict_model.scenario import Cell, Fault, Merge, Rerun, Run, Scenario
from verdict_model.scenario import Test as T

PASSED, FAILED, OPEN, CANCELLED = "passed", "failed", "inconclusive", "cancelled"


@pytest.fixture
def verdicts(tmp_path):
    def of(cells, *steps, **more):
        report = play(Scenario(0, tuple(cells), steps, **more), tmp_path)
        assert report.faults == []
        return [report.verdicts[step.out] for step in steps]

    return of


def one_cell(*tests, **settings):
    return [Cell("x", tests, **settings)]


def kills():
    """At each event of a short journal."""
    return [(Fault("kill", share),) for share in range(0, 100, 4)]


def test_a_session_that_is_stopped_before_its_exit_clears_no_failed_exit(verdicts):
    cells = one_cell(T("a1", ("spoil exit",)), T("a2", ("fail", "fail", "pass")))
    assert verdicts(cells, Run(1), Rerun(2, 1, max_failures=1), Rerun(3, 2)) == [FAILED] * 3


def test_a_rerun_under_the_same_variable_clears_a_failed_build(verdicts):
    cells = one_cell(T("a1"), T("b1"), build=("fail", "pass"))
    assert verdicts(cells, Run(1, variable="a"), Rerun(2, 1, variable="a")) == [FAILED, PASSED]
    assert verdicts(cells, Run(1), Rerun(2, 1, variable="a")) == [FAILED, FAILED]


def test_a_rerun_runs_a_failure_that_came_with_other_names(verdicts):
    cells = [Cell("x", (T("a1", ("fail", "pass")), T("a2"), T("b1"))), Cell("y", (T("b1"),), needs=("x",))]
    steps = Run(1, names=("a",)), Run(2, cells=("y",), names=("b1",), with_runs=(1,)), Rerun(3, 2)
    assert verdicts(cells, *steps) == [FAILED, FAILED, PASSED]


def test_a_pass_that_a_change_narrowed_serves_only_a_run_of_that_change(verdicts):
    needed = Cell("x", (T("a1"), T("a2", ("fail",))), tests_for=(("main", ("a1",)),))
    first = Run(1, cells=("x",), changed_since="main")
    later = (Run(out, ("y",), changed_since=ref, with_runs=(1,)) for out, ref in ((2, "main"), (3, None)))
    assert verdicts([needed, Cell("y", (T("a1"),), needs=("x",))], first, *later) == [PASSED, PASSED, FAILED]


def test_a_shard_that_is_killed_as_it_lists_still_owes_its_tests(verdicts):
    cells = one_cell(T("a1", ("fail",)), T("a2", ("fail",)))
    for kill in kills():
        assert verdicts(cells, Run(1, shard=(1, 2), faults=kill), Rerun(2, 1)) == [CANCELLED, FAILED]


def test_a_killed_rerun_does_not_forget_a_new_skip(verdicts):
    cells = one_cell(T("a1"), T("a2", ("mark",)), fail_on_new_skips=True)
    steps = Run(1), Rerun(2, 1, faults=(Fault("kill", 99),)), Rerun(3, 2, without_baseline=True)
    assert verdicts(cells, *steps, baseline=True) == [FAILED, CANCELLED, FAILED]


def test_a_skip_proves_nothing_where_the_run_was_stopped_before_it_could_check(verdicts):
    tests = T("a1", ("fail", "pass")), T("a2", ("fail",), depends_on="a1"), T("b1", ("fail", "fail", "pass"))
    cells = one_cell(*tests, T("b2", ("fail", "pass")), retries=1)
    assert verdicts(cells, Run(1, max_failures=1), Rerun(2, 1)) == [FAILED, FAILED]


def test_a_chain_of_merges_remembers_the_pass_that_replaced_a_failure(verdicts):
    cells = one_cell(T("a1", ("fail", "pass", "skip")), T("a2"))
    steps = Run(1), Run(2), Run(3), Merge(4, (2, 3)), Merge(5, (1, 4)), Merge(6, (1, 2, 3)), Merge(7, (1, 3))
    assert verdicts(cells, *steps) == [FAILED, *[PASSED] * 5, FAILED]


def test_a_shard_that_skips_all_passes_though_it_ran_a_test_of_another(verdicts):
    cells = one_cell(T("a1", ("skip",)), T("b1", depends_on="a1", says_why=True), T("b2"))
    assert verdicts(cells, Run(1, names=("b1", "b2"), shard=(1, 2))) == [PASSED]


def test_a_shard_of_a_change_can_pass_after_its_build_has_failed(verdicts):
    cells = one_cell(T("a1"), T("a2"), build=("fail", "pass"))
    assert verdicts(cells, Run(1, changed_since="main", shard=(1, 2)), Rerun(2, 1)) == [FAILED, PASSED]


def test_a_shard_can_run_again_what_it_took_from_another_shard(verdicts):
    cells = [Cell("x", (T("a1", ("fail", "pass")),)), Cell("y", (T("a1"), T("a2")), needs=("x",))]
    steps = Run(1, shard=(2, 2)), Run(2, cells=("y",), shard=(1, 2), with_runs=(1,)), Rerun(3, 2)
    assert verdicts(cells, *steps) == [FAILED, FAILED, PASSED]


def test_a_merge_of_named_tests_does_not_serve_a_cell_that_needs_them_all(verdicts):
    cells = [Cell("x", (T("a1"), T("a2", ("fail",)))), Cell("y", (T("b1"),), needs=("x",))]
    steps = Run(1, names=("a1",)), Merge(2, (1,)), Run(3, cells=("y",), with_runs=(2,))
    assert verdicts(cells, *steps) == [PASSED, OPEN, FAILED]


def test_a_test_runs_after_a_chain_of_tests_that_name_one_another(verdicts):
    b1, c1 = T("b1", depends_on="a1", says_why=True), T("c1", ("fail",), depends_on="b1", says_why=True)
    assert verdicts(one_cell(T("a1"), b1, c1), Run(1, repeat=2)) == [FAILED]


@pytest.mark.parametrize("script", [("pass",), ("fail", "pass")])
def test_a_named_test_runs_though_the_cell_was_taken_from_a_run_by_change(verdicts, script):
    x = Cell("x", (T("a1", ("fail",)), T("b1", script)), tests_for=(("main", ("b",)),))
    named = Run(2, cells=("y",), names=("a1",), changed_since="main", with_runs=(1,))
    steps = Run(1, changed_since="main"), named, Rerun(3, 2)
    assert verdicts([x, Cell("y", (T("c1"),), needs=("x",))], *steps)[1:] == [FAILED, FAILED]


def test_a_skip_is_checked_again_after_the_retry_of_the_test_that_it_names(verdicts):
    tests = T("a1"), T("a2", ("pass", "fail", "pass")), T("b1", depends_on="a2", says_why=True)
    cell = Cell("x", tests, retries=2)
    assert verdicts([cell], Run(1), Run(2, shard=(1, 2))) == [PASSED, PASSED]


def test_a_rerun_leaves_a_disabled_test_alone_that_the_earlier_run_never_reached(verdicts):
    cell = Cell("x", (T("b1", ("fail",)),), disable=("b1",))
    assert verdicts([cell], Run(1, names=("b1",), variable="a"), Rerun(2, 1)) == [OPEN, OPEN]


def test_a_rerun_repeats_as_the_earlier_run_did(verdicts):
    cells = one_cell(T("a1", ("pass", "fail", "pass", "fail", "pass")))
    assert verdicts(cells, Run(1, repeat=2), Rerun(2, 1), Rerun(3, 2)) == [FAILED, FAILED, PASSED]


def test_the_exit_of_a_worker_counts_though_its_last_test_stopped_the_run(verdicts):
    cells = one_cell(T("a1", ("spoil exit",)), T("a2", ("fail", "pass")))
    assert verdicts(cells, Run(1, max_failures=1), Rerun(2, 1)) == [FAILED, FAILED]
