"""A bad card still counts for the runner's width, and its quarantine ends only as the manual says."""

import json
import time

import pytest

from rig import smi
from support.backends import in_rig, journal, wait_for_start
from support.project import wait_until

JOB = {"kind": "command", "command": "true"}


@pytest.fixture
def host(project, fake_tools):
    fake_tools.ascend([0, 1])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.runner = {"vendor": "ascend"}
    return project


def quarantined_by_a_run(project, card, clean_checks=0):
    (project.locks / "quarantine").mkdir(parents=True, exist_ok=True)
    note = {"reason": "its health is Critical", "since": time.time(), "by": "tool", "clean_checks": clean_checks}
    (project.locks / f"quarantine/ascend:{card}").write_text(f"ascend:{card}\n{json.dumps(note)}\n")


def quarantine_of(project, card):
    record = project.locks / f"quarantine/ascend:{card}"
    return json.loads(record.read_text().splitlines()[1]) if record.exists() else None


def test_a_card_that_has_vanished_or_shows_no_memory_counts_for_the_width(host, fake_tools):
    chips = [smi.Chip(card=0, physical=0, logical=0)]
    chips.append(smi.Chip(card=1, physical=1, logical=1, health="Critical", used=0, total=0))
    fake_tools.answer("npu-smi", {"info": smi.npu_smi_info(chips), "info -m": smi.npu_smi_map(chips)})
    quarantined_by_a_run(host, 2)
    wide = JOB | {"devices": 3}
    suites = {"plain": wide, "requires": wide | {"requires": {"memory": "60g"}}, "memory": wide | {"memory": "8g"}}
    host.workflow(suites | {"wider": JOB | {"devices": 4}})
    assert host.accelci("run").expect(3).outcomes() == dict.fromkeys(suites, "not_run") | {"wider": "skipped"}


def test_a_run_does_not_replace_a_quarantine_set_by_hand(host, fake_tools):
    fake_tools.ascend([0, 1], health={0: "Critical"})
    sick = host.write("sick", (fake_tools.path / "npu-smi").read_bytes())
    sick.chmod(0o755)
    fake_tools.ascend([0, 1])
    by_hand = f"ACCELCI_LOCKS={host.locks} accelci quarantine 0 --reason smoke"
    command = f"{by_hand}; mv {sick} {fake_tools.path}/npu-smi; false"
    host.workflow({"job": JOB | {"command": command}}, {"devices": [0]})
    assert "turned sick" in host.accelci("run").expect(3).test("job")["attempts"][0]["message"]
    assert [quarantine_of(host, 0)[key] for key in ("by", "reason")] == ["hand", "smoke"]


def test_a_check_lifts_a_quarantine_without_a_warning_but_not_one_set_by_hand_meanwhile(host):
    for card in (0, 1):
        quarantined_by_a_run(host, card)
    probe = f"[ $ACCELCI_DEVICES = 1 ] || ACCELCI_LOCKS={host.locks} accelci quarantine 0 --reason smoke"
    host.workflow({"job": JOB}, {"lift_quarantine_after": 1, "probe": probe})
    run = host.accelci("run").expect(0)
    assert run.test("job")["attempts"][0]["devices"] == [1]
    [warning] = run.results["warnings"]
    assert warning.startswith("ascend:0")
    assert warning.endswith("smoke")
    assert (quarantine_of(host, 0)["by"], quarantine_of(host, 1)) == ("hand", None)


@pytest.mark.parametrize(("runner", "status"), [({}, 0), ({"devices": [2]}, 3)])
def test_a_card_that_is_missing_starts_its_clean_checks_again(host, runner, status):
    quarantined_by_a_run(host, 2, clean_checks=1)
    host.workflow({"job": JOB}, runner | {"lift_quarantine_after": 2})
    host.accelci("run").expect(status)
    assert quarantine_of(host, 2)["clean_checks"] == 0


@pytest.mark.extended
@pytest.mark.engine
def test_a_chip_whose_static_vnpu_is_in_use_is_still_split(project, rig, tmp_path):
    in_rig(project, rig)
    (signs := tmp_path / "signs").mkdir()
    look = "ls /dev/davinci[0-9]*"
    project.runner |= {"devices": [1], "mounts": [f"{signs}:/signs"], "lift_quarantine_after": 1}
    project.runner["probe"] = f"{look} >>/signs/probed"
    small = JOB | {"memory": "8g", "command": f"{look}; until [ -e /signs/go ]; do sleep 0.05; done"}
    project.workflow({"small": small}, file="first.yaml")
    project.workflow({"small": small, "whole": JOB})
    quarantined_by_a_run(project, 1)
    with rig.static_vnpus({1: ["vir06_1c_16g"]}):
        first = project.start("run", "first.yaml", "--out", "first")
        wait_for_start(project, "small", "first")
        chips = [smi.Chip(card=n, physical=n, logical=rank) for rank, n in enumerate(rig.ascend_ids)]
        answers = {"info": smi.npu_smi_info(chips), "info -m": smi.npu_smi_map(chips)}
        answers["info -t info-vnpu -i 1 -c 0"] = smi.npu_smi_vnpus({116: "vir06_1c_16g"}, in_use=[116])
        rig.tools.answer("npu-smi", answers)
        second = project.start("run", "--out", "second")
        wait_until(lambda: any("small/box waits" in e.get("text", "") for e in journal(project.root / "second")))
        wait_until(lambda: "split into vNPUs" in str(journal(project.root / "second")))
        (signs / "go").touch()
        project.finish(first).expect(0)
        run = project.finish(second).expect(3)
    assert run.outcomes() == {"small": "passed", "whole": "not_run"}
    assert {*run.log("small").split(), *(signs / "probed").read_text().split()} == {"/dev/davinci116"}
