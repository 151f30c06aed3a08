"""Through a real run, since the reports go by the words of its warnings."""

import re

from accelci.report.page.timeline import timeline_data
from accelci.results.fold import fold
from accelci.results.folder import read_journal
from rig.tools import FakeTools


def test_a_new_quarantine_is_stated_once_and_cards_that_were_out_of_use_are_not_idle(project, fake_tools, tmp_path):
    fake_tools.ascend(range(4), health={3: "Alarm"})
    (later := FakeTools(tmp_path / "later")).ascend(range(4), health={0: "Critical", 3: "Alarm"})
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.accelci("quarantine", 2, "--vendor", "ascend", "--reason", "fan is loud").expect(0)
    breaks = f"test $ACCELCI_DEVICES = 1 || {{ mv {later.path}/npu-smi {fake_tools.path}; false; }}"
    project.workflow({"job": {"kind": "command", "command": breaks}}, {"vendor": "ascend", "devices": [*range(4)]})
    done = project.accelci("run").expect(0)

    summary = done.output[done.output.index("\nQuarantined cards") :]
    assert summary.count("Critical") == summary.count("fan is loud") == 1
    assert re.search(r"Critical.*\n.*quarantine 0 --vendor ascend --lift.*npu-smi set -t reset -i 0", summary)
    cards = timeline_data(fold(read_journal(done.folder / "events.jsonl")))["cards"]
    uses = {card["device"]: set(card["seconds"]) for card in cards}
    assert (uses[2], uses[3]) == ({"quarantined"}, {"withheld"})
    assert "quarantined" in uses[0] - uses[1]
