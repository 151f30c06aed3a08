"""A privileged runner, whose containers see every card."""

import pytest

from support.backends import in_rig
from support.project import wait_until

pytestmark = pytest.mark.engine


JOB = {"kind": "command", "command": "echo $ASCEND_RT_VISIBLE_DEVICES"}


def variables(spec):
    return dict(entry.split("=", 1) for entry in spec["process"]["env"])


def test_the_runtime_is_given_the_hosts_indices_and_no_slice(project, rig):
    """The stand-in runtime starts nothing, so no test runs."""
    in_rig(project, rig)
    runner = {"devices": [2, 4, 6], "privileged": True, "runtime": "recorder"}
    project.workflow({"pair": JOB | {"devices": 2}, "small": JOB | {"memory": "8g"}}, runner)
    process, by_width = project.start("run"), {}

    def both_seen():
        by_width.update({len(variables(s)["ASCEND_VISIBLE_DEVICES"].split(",")): s for s in rig.recorded_specs()})
        return len(by_width) == 2

    wait_until(both_seen)
    process.terminate()
    assert any("its leases are only advisory" in warning for warning in project.finish(process).results["warnings"])
    for spec in by_width.values():
        physical, logical = (variables(spec)[f"ASCEND_{kind}_DEVICES"].split(",") for kind in ("VISIBLE", "RT_VISIBLE"))
        assert logical == [{"2": "2", "4": "3", "6": "4"}[card] for card in physical]
        assert "ASCEND_VNPU_SPECS" not in variables(spec)
        assert {device["path"] for device in spec["linux"]["devices"]} >= {f"/dev/davinci{n}" for n in rig.ascend_ids}
        assert "CAP_SYS_ADMIN" in spec["process"]["capabilities"]["bounding"]


def test_a_privileged_test_sees_the_hosts_index(project, rig):
    if not rig.starts_privileged:
        pytest.skip("this machine cannot start a privileged container")
    in_rig(project, rig)
    job = JOB | {"command": "echo $ASCEND_RT_VISIBLE_DEVICES /dev/davinci[0-9]*"}
    project.workflow({"job": job}, {"devices": [6], "privileged": True, "runtime": "capped"})
    assert project.accelci("run").expect(0).log("job").split() == ["4", *(f"/dev/davinci{n}" for n in rig.ascend_ids)]
