from dataclasses import replace

import pytest

from accelci import events, model
from accelci.model import CellInfo, Selection
from accelci.report.summary import print_summary
from accelci.results.folder import RunFolder
from support.runs import RunBuilder, attempt, cell


@pytest.fixture
def summary(tmp_path, capsys):
    def printed(builder):
        print_summary(builder.run(), RunFolder(tmp_path))
        return capsys.readouterr().out

    return printed


def test_a_failure_has_its_cause_excerpt_log_and_command(summary, tmp_path):
    log = RunFolder(tmp_path).write_log("unit/box", "t", b"early\n" + b"filler\n" * 99 + b"last words\n")
    text = summary(
        RunBuilder().tests({"a.py::t[1 2]": attempt("error", "killed by SIGSEGV", log=log), "ok": "passed"}).end()
    )
    assert "ERROR  unit/box  a.py::t[1 2]\n  killed by SIGSEGV\n" in text
    assert "  | last words\n  error after 1.5s on npu-01 [4,5]\n" in text
    assert "early" not in text
    assert f"log:    {tmp_path / log}\n" in text
    assert "repeat: accelci run --cell unit/box --test 'a.py::t[1 2]'\n" in text
    assert "unit/box  failed  1 passed, 1 error\n" in text
    assert text.splitlines()[-2].startswith("FAILED in ")


def test_a_step_is_repeated_by_its_cell_and_workflow(summary):
    failed = events.StepFailed(cell="unit/box", step="collection", attempt=attempt("error", "no module x"))
    assert "repeat: accelci run 'my ci.yaml' --cell unit/box\n" in summary(
        RunBuilder(workflow_file="my ci.yaml").add(failed).end()
    )


@pytest.mark.parametrize("builder", [RunBuilder(workflow_file=None), RunBuilder(CellInfo(name="unit/box"))])
def test_foreign_results_have_no_command(summary, builder):
    text = summary(builder.tests({"t": "failed"}).end())
    assert "FAILED  unit/box  t" in text
    assert "repeat" not in text


def test_a_few_failures_each_get_their_command(summary):
    assert summary(RunBuilder().tests({name: attempt("failed", "same") for name in "abc"}).end()).count("repeat: ") == 3


def test_thousands_of_failures_are_grouped_and_bounded(summary):
    same = {f"same{n}": attempt("failed", f"bad <Tensor at 0x7f00{n:08x}>", file="a.py", line=3) for n in range(3000)}
    text = summary(RunBuilder().tests(same | {f"own{n}": attempt("failed", f"cause {n}") for n in range(2000)}).end())
    assert "2,999 more with this cause" in text
    assert "and 1,961 more" in text
    assert "5,000 failed" in text
    assert len(text.splitlines()) < 200


def test_a_cancelled_run_stays_short(summary):
    text = summary(RunBuilder().tests({f"t{n}": [] for n in range(5000)}).end(signal=15))
    assert "5,000 tests in unit/box: the run ended before this finished" in text
    assert "CANCELLED by SIGTERM" in text
    assert len(text.splitlines()) < 12


def test_flaky_muted_and_leaking_tests_are_named(summary):
    tests = {"shaky": [attempt("failed", "port busy"), "passed"], "known": attempt("failed", "bug"), "cured": "passed"}
    leak = events.LeakFound(cell="unit/box", test="cured", process="41 sleep 600")
    text = summary(RunBuilder().tests(tests, muted=["known", "cured"]).add(leak).end())
    assert "Flaky: passed on a retry\n  unit/box  shaky: port busy\n" in text
    assert "Muted failures\n  unit/box  known: bug\n" in text
    assert "Muted, but passing again\n  unit/box  cured\n" in text
    assert "Left processes behind\n  unit/box  cured: 41 sleep 600\n" in text
    assert "unit/box  passed  1 passed, 1 flaky, 1 failed but muted\n" in text


def test_a_run_that_is_red_for_flakiness_says_so(summary):
    text = summary(RunBuilder(cell("unit/box", fail_on_flaky=True)).tests({"t": ["failed", "passed"]}).end())
    assert "unit/box  failed  1 flaky (fail_on_flaky is set)" in text
    assert "--test t" in text


def test_skips_are_counted_apart_and_an_idle_cell_says_so(summary):
    builder = RunBuilder().tests({"own": "skipped", "wide": [], "off": []})
    text = summary(
        builder.passed_over(["wide"], "too_wide", "needs 8, has 4").passed_over(["off"], "disabled", "").end()
    )
    assert "unit/box  inconclusive  nothing ran: 1 skipped, 1 skipped as too wide, 1 disabled\n" in text
    assert "unit/box  wide: needs 8, has 4" in text


def test_repetitions_give_rates_per_test_and_card(summary):
    tries = [attempt("failed", devices=(1,)), attempt("not_run", devices=(1,)), attempt("passed", devices=(1,))]
    tries += [attempt("passed", devices=(0,))] * 2
    text = summary(RunBuilder(selection=Selection(repeat=4)).tests({"t": tries}).end())
    assert "per test\n  unit/box  t: 1 of 4 failed (25%)\n" in text
    assert "per card\n  npu-01 [1] (box): 1 of 2 failed (50%)\n  npu-01 [0] (box): 0 of 2 failed (0%)\n" in text


def test_carried_results_and_a_mixed_run(summary):
    old = model.TestResult(id="a", outcome="passed", carried_from="r0")
    text = summary(
        RunBuilder(mixed=True).add(events.ResultsImported(cell="unit/box", tests=(old, replace(old, id="b")))).end()
    )
    assert "2 results carried over from run r0" in text
    assert "This run is mixed" in text


def test_a_run_emptied_by_the_change_says_why(summary):
    text = summary(RunBuilder(cell("unit/box", selected=False, unaffected=True, why="only docs/ changed")).end())
    assert "unit/box  left out  only docs/ changed" in text
    assert "the change affects no cell" in text


def test_users_text_stays_text(summary):
    hostile = "::error::a\r::stop-commands::b\n ::x ##[group] \x1b]0;title\x07\x1b[2J [bold]c"
    text = summary(
        RunBuilder(hostile).tests({hostile: attempt("failed", hostile, details=f"x{hostile}")}, hostile).end()
    )
    assert "[bold]c" in text
    assert "\x1b" not in text
    assert "##[" not in text
    assert not any(line.lstrip().startswith("::") for line in text.splitlines())
