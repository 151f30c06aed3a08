"""What doctor makes of a suite's keys."""

import pytest

from accelci.app.doctor.suites import check_suite, pip_commands
from accelci.config.settings import Runner, Suite
from accelci.model import CellInfo, Device
from accelci.plan.cells import Cell
from rig.machine import ScriptedMachine


def suite(**keys):
    return Suite.model_construct(kind="pytest", **keys)


@pytest.mark.parametrize(
    ("keys", "calls"),
    [
        ({"setup": "python3 -m pip install a\npip3 install b"}, {"-m", "pip3"}),
        ({"build": "cd x && pip install -e ."}, {"pip"}),
        ({"setup": "apt-get install -y python3-pip && pip install a"}, set()),
        ({"setup": "apt-get install -y python3-pip", "requirements": ("r.txt",)}, {"-m"}),
        ({"setup": "uv pip install a; /opt/env/bin/pip install b; rm -r ~/.cache/pip x"}, set()),
    ],
)
def test_only_a_pip_that_must_be_there_already_counts(keys, calls):
    assert pip_commands(suite(**keys)) == calls


@pytest.mark.parametrize(
    ("runner", "keys", "model", "said"),
    [
        ({"vendor": "ascend"}, {"workers": 2}, "910A", "only 1 on a chip"),
        ({"vendor": "ascend"}, {"workers": 8}, "910B2", None),
        ({"vendor": "ascend"}, {"workers": 8}, "Ascend910", "only 6 on a chip"),
        ({"vendor": "mlu", "resource": "cambricon.com/vmlu"}, {"widths": {"a": 2}}, "", "one MLU"),
        ({"vendor": "mlu", "resource": "cambricon.com/mlu"}, {"devices": 2}, "", None),
        ({"vendor": "nvidia", "backend": "docker"}, {"preset": "checkpoint-engine"}, "L4", "no RDMA device"),
        ({"vendor": "nvidia", "backend": "docker", "network": "host"}, {"preset": "checkpoint-engine"}, "L4", None),
    ],
)
def test_what_a_runner_cannot_give_a_suite(runner, keys, model, said):
    cell = Cell(info=CellInfo(name="a/b", suite="a", runner="b"), suite=suite(**keys), runner=Runner(**runner))
    found = check_suite(cell, ScriptedMachine({}), [Device(id=0, logical_id=0, model=model)])
    assert [said in each.text for each in found] == [True] * bool(said)
