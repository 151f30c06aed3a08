"""A cause that an event carries is there wherever the run goes."""

import json

import pytest

from accelci import events
from accelci.causes import Why
from accelci.results.fold import fold
from accelci.results.folder import RunFolder, results_json
from accelci.results.merge.runs import Inputs, merged_events
from support.runs import RunBuilder

LOST = Why.HOST_LOST(Why.MACHINE_ERROR(text="连接中断 {x}"), host="npu-01")
BUSY = Why.CARD_BUSY(card="ascend:4", host="npu-01", holder="pid 7")


@pytest.fixture
def folder(tmp_path):
    lost = events.PassedOver(
        cell="unit/box", tests=("b",), outcome="not_run", reason="machine", message=str(LOST), cause=LOST
    )
    warnings = events.Notice(level="warning", text=str(BUSY), cause=BUSY), events.Notice(level="warning", text="plain")
    return RunBuilder().tests({"a": "failed", "b": []}).add(lost, *warnings).end().save(tmp_path / "run")


def assert_has_the_causes(run):
    assert {test.id: test.cause for test in run.cells[0].tests} == {"a": None, "b": LOST}
    assert run.warning_causes == {str(BUSY): BUSY}


def test_through_the_journal(folder):
    assert_has_the_causes(folder.load())


def test_through_results_json(folder):
    folder.results.write_bytes(b"".join(results_json(folder.load())))
    folder.journal.unlink()
    assert_has_the_causes(folder.load())
    assert json.loads(folder.results.read_bytes())["cells"][0]["tests"][1]["cause"] == {
        "kind": "host_lost",
        "facts": {"host": "npu-01"},
        "because": [{"kind": "machine_error", "facts": {"text": "连接中断 {x}"}, "because": []}],
    }


def test_through_a_merge_and_its_journal(folder, tmp_path):
    merged = RunBuilder()
    merged.events = list(merged_events(Inputs([str(folder.path)]), "r2", RunFolder(tmp_path / "merged")))
    assert_has_the_causes(merged.save(tmp_path / "merged").load())


def test_a_test_that_a_cut_journal_leaves_open_has_a_cause():
    [test] = fold(RunBuilder().tests({"a": []}).events).cells[0].tests
    assert (test.cause, test.message) == (Why.ENDED_EARLY(), str(Why.ENDED_EARLY()))
