"""A run of more cells than may be under way at once."""

import itertools

import pytest

from accelci import events
from accelci.dispatch import messages
from accelci.dispatch.cell import active
from support.fake_executor import FakeExecutor, cell


@pytest.fixture(autouse=True)
def room_for_three(monkeypatch):
    monkeypatch.setattr(active, "MOST_FOR_A_HOST", 3)


def test_cells_begin_as_others_end_and_none_holds_a_place_while_it_needs_another():
    cells = [cell("build"), *(cell(f"after{n}", needs=("build",)) for n in range(5)), *map(cell, "abcd")]
    run = FakeExecutor({"t": ["pass"]}, cells).run()
    assert [each.verdict for each in run.result.cells] == ["passed"] * 10
    assert [each.cell.name for each in run.sent(messages.PrepareCell)][:3] == ["build", "a", "b"]
    ends = (isinstance(getattr(command, "event", None), events.CellFinished) for command in run.commands)
    changes = (
        isinstance(command, messages.PrepareCell) - ended for command, ended in zip(run.commands, ends, strict=True)
    )
    assert max(itertools.accumulate(changes)) == 3


def test_a_cancel_ends_the_cells_that_have_not_begun():
    run = FakeExecutor({"t": ["hang"]}, list(map(cell, "abcdefg")))
    run.cancel_after(10)
    assert [each.verdict for each in run.run().result.cells] == ["cancelled"] * 7
