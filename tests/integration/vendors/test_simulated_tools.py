import subprocess

from accelci.vendors import VENDORS
from rig.machine import ScriptedMachine
from rig.tools import FakeTools


def test_the_simulated_tools_show_what_they_are_told(tmp_path):
    class WithTools(ScriptedMachine):
        def run_tool(self, argv):
            return subprocess.check_output([tmp_path / argv[0], *argv[1:]], text=True)

    tools = FakeTools(tmp_path)
    tools.ascend([0, 4], health={4: "Alarm"}, processes={0: 99})
    tools.mlu([1, 3], health={})
    found = [*VENDORS["ascend"].discover(WithTools({})), *VENDORS["mlu"].discover(WithTools({}))]
    assert [(device.id, device.logical_id, device.sick, device.processes) for device in found] == [
        (0, 0, False, (99,)),
        (4, 1, True, ()),
        (1, 0, False, ()),
        (3, 1, False, ()),
    ]
