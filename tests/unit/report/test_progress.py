from accelci import events
from accelci.model import Selection
from accelci.report.progress import progress
from accelci.report.tally import Tally
from support.runs import RunBuilder, attempt


def shown(builder, capsys):
    with progress() as emit:
        for event in builder.events:
            emit(event)
    return capsys.readouterr().out.splitlines()


def tally_of(builder):
    tally = Tally()
    for event in builder.events:
        tally(event)
    return tally


def cards(*devices):
    return events.DevicesFound(runner="box", host="npu-01", vendor="ascend", devices=devices)


def test_a_log_gets_what_matters_and_no_line_per_pass(capsys):
    tests = {f"ok{n}": "passed" for n in range(500)} | {"bad": attempt("failed", "why"), "shaky": ["error", "passed"]}
    pulls = [events.Notice(level="progress", text=f"pulling {n}%") for n in range(100)]
    builder = RunBuilder().add(*pulls, events.Notice(level="warning", text="careful")).tests(tests).end()
    assert shown(builder, capsys) == [
        "run      ci: 1 cell, as r1",
        "progress pulling 0%",
        "warning  careful",
        "start    unit/box: 502 tests",
        "FAILED   unit/box  bad: failed after 1.5s on npu-01 [4,5]: why",
        "RETRY    unit/box  shaky: error after 1.5s on npu-01 [4,5]",
        "FLAKY    unit/box  shaky: passed after 1.5s on npu-01 [4,5]",
        "end      unit/box failed: 500 passed, 1 flaky, 1 failed",
    ]


def test_a_flood_of_failures_is_only_counted(capsys):
    lines = shown(RunBuilder().tests({f"t{n}": "failed" for n in range(1000)}).end(), capsys)
    assert len(lines) < 210
    assert lines[-1] == "end      unit/box failed: 1,000 failed"


def test_a_log_gets_a_periodic_count(capsys, monkeypatch):
    monkeypatch.setattr("accelci.report.progress._COUNT_EVERY_SECONDS", 0)
    line = shown(RunBuilder().add(cards(0, 1)).tests({"a": attempt("passed", seconds=60), "b": [], "c": []}), capsys)[
        -1
    ]
    assert line.startswith("so far   1 of 3 tests in ")
    assert line.endswith("; about 2m 00s left; 1 passed")


def test_a_fault_in_the_display_does_not_reach_the_run(capsys):
    [line] = shown(RunBuilder().add(events.CellFinished(cell="never planned")), capsys)
    assert "progress is no longer shown" in line


def test_time_left_is_card_seconds_over_cards():
    builder = (
        RunBuilder().add(cards(0, 1, 2, 3)).tests({"done": attempt("passed", seconds=10), "a": [], "b": [], "c": []})
    )
    assert tally_of(builder).seconds_left(0) == 3 * 2 * 10 / 4
    builder.passed_over(["c"], "disabled", "")
    builder.add(events.WorkerStarted(worker=2, cell="unit/box", host="npu-01", vendor="ascend", devices=(0, 1)))
    builder.add(events.AttemptStarted(worker=2, cell="unit/box", test="a", at=100))
    assert tally_of(builder).seconds_left(104) == (2 * 2 * 10 - 2 * 4) / 4


def test_time_left_counts_repetitions():
    builder = RunBuilder(selection=Selection(repeat=3)).add(cards(0, 1))
    builder.tests({"a": [attempt("failed", seconds=10), *[attempt("passed", seconds=10)] * 2], "b": []})
    assert tally_of(builder).seconds_left(0) == 30
    assert tally_of(builder).cells["unit/box"].counts == {"failed": 1}
