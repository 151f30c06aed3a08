"""`doctor --accept`: on a sound host, and on hosts where each of its checks must fail."""

import json
import signal
import tempfile
import zipfile

import pytest

from rig.ascend_driver import SOFTWARE, AscendDriver
from support.backends import BackendUnderTest, over_ssh
from support.doctor import JOB, SITE_PACKAGES, findings, replayed, states
from support.project import wait_until

SMALL_TORCH = {"PYTHONPATH": str(SOFTWARE / "small_torch"), "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


def problems(done):
    return {each.check: each.text for each in findings(done, state="problem")}


def interrupt(doctor, project):
    doctor.send_signal(signal.SIGINT)
    project.finish(doctor)
    wait_until(lambda: not [*project.locks.glob("leases/*")])


def watched(project, rig=None):
    project.env["TMPDIR"] = tempfile.mkdtemp(dir=project.root.parent)
    return BackendUnderTest("", project, rig)


@pytest.mark.engine
def test_a_sound_host_is_accepted_and_its_bundle_can_be_replayed(project, rig, ascend_driver):
    project.workflow({"job": JOB}, {"devices": [2, 4, 6]})
    backend = watched(project, rig)
    done = project.accelci("doctor", "--accept").expect(0)
    checks = ("card ids", "isolation", "kill", "width 1", "width 2", "width 3", "slice")
    assert {check: states(done)[check] for check in checks} == {check: {"ok"} for check in checks}
    assert "on device 2 and on devices 4, 6, kept apart by their own nodes" in done.output
    assert "a sum is right on 8192 MB of device" in done.output
    assert ascend_driver.refusals == []
    wait_until(lambda: not backend.leftovers())

    with zipfile.ZipFile(project.root / "accelci-acceptance.zip") as bundle:
        readings = json.loads(bundle.read("readings.json"))
    assert [[each["id"] for each in reading["devices"] if each["processes"]] for reading in readings] == [[], [], [2]]
    assert [*map(replayed, readings)] == [reading["devices"] for reading in readings]


@pytest.mark.extended
@pytest.mark.engine
def test_wrong_card_ids_are_found(project, ascend_driver):
    ascend_driver.miswired = {4: 6}
    project.workflow({"job": JOB}, {"devices": [4, 6]})
    doctor = project.start("doctor", "--accept")
    said = next(line for line in doctor.stdout if "card ids" in line)
    assert " ".join(said.split()) == "problem card ids a test on device 4 shows in the tool on [6]"
    interrupt(doctor, project)


@pytest.mark.extended
@pytest.mark.engine
def test_a_container_that_also_has_the_holders_chip_is_found(project, ascend_driver):
    project.runner["mounts"].append("/dev/davinci4:/dev/davinci4")
    project.workflow({"job": JOB}, {"devices": [4, 6]})
    doctor = project.start("doctor", "--accept")
    said = next(line for line in doctor.stdout if " isolation " in line)
    assert said.split()[0] == "problem"
    assert "beside a test on device 4, on device 6: rank 0: RuntimeError: aclInit failed" in said
    interrupt(doctor, project)


@pytest.mark.engine
@pytest.mark.extended
def test_a_card_that_stays_in_use_after_the_kill_is_found(project, ascend_driver):
    project.workflow({"job": JOB}, {"devices": [4], "busy_timeout": 5})
    doctor = project.start("doctor", "--accept")
    lines = iter(doctor.stdout)
    next(line for line in lines if "card ids" in line)
    ascend_driver.keeps_the_dead = True
    said = next(line for line in lines if " kill " in line)
    assert said.split()[0] == "problem"
    assert "after accelci was killed, device 4 still has pid" in said
    interrupt(doctor, project)


@pytest.mark.extended
def test_a_wrong_all_reduce_is_found_at_the_widths_that_have_it(project):
    project.workflow({"job": JOB}, {"devices": 3, "env": SMALL_TORCH | {"LOST_RANK": "2"}})
    done = project.accelci("doctor", "--accept", "--bundle", "host.zip").expect(3)
    assert list(problems(done)) == ["width 3"]
    assert "an element after the all-reduce is 3.0, not 6" in problems(done)["width 3"]
    with zipfile.ZipFile(project.root / "host.zip") as bundle:
        assert b"ArithmeticError" in bundle.read("acceptance.txt")


def test_a_host_without_a_framework_is_not_accepted(project):
    project.workflow({"job": JOB})
    [problem] = findings(project.accelci("doctor", "--accept").expect(3), state="problem")
    assert "No module named 'torch'" in problem.text
    assert "Put PyTorch" in problem.remedy


def test_an_interrupt_leaves_no_holder(project):
    project.workflow({"job": JOB}, {"env": SMALL_TORCH})
    backend = watched(project)
    doctor = project.start("doctor", "--accept")
    wait_until(lambda: any("on_cards.py" in each for each in map(str, backend.leftovers())))
    doctor.send_signal(signal.SIGINT)
    assert project.finish(doctor).status == 130
    wait_until(lambda: not backend.leftovers())


def test_a_file_of_the_users_is_refused_as_the_bundle_before_anything_runs(project):
    project.write("accelci-acceptance.zip", "mine")
    assert project.accelci("doctor", "--accept").expect(2).output.startswith("error: --bundle")


@pytest.mark.extended
@pytest.mark.frameworks
@pytest.mark.skipif(not SITE_PACKAGES, reason="`make frameworks` has not installed the frameworks")
def test_the_real_torch_passes_on_cpu_slots(project):
    project.workflow({"job": JOB}, {"python": str(SITE_PACKAGES.parents[2] / "bin/python")})
    done = project.accelci("doctor", "--accept").expect(0)
    assert [states(done)[check] for check in ("isolation", "kill", "width 1", "width 2")] == [{"ok"}] * 4


@pytest.mark.extended
@pytest.mark.engine
@pytest.mark.xdist_group("ssh")
def test_a_host_over_ssh_is_accepted(project, ssh_client, ssh_host):
    over_ssh(project, ssh_client, ssh_host)
    with AscendDriver.loaded(ssh_host.rig) as driver:
        project.workflow({"job": JOB}, {"devices": [4, 6], **driver.image_keys()})
        done = project.accelci("doctor", "--accept").expect(0)
    assert [states(done)[check] for check in ("card ids", "isolation", "kill", "width 2", "slice")] == [{"ok"}] * 5
    assert ssh_host.leftovers() == []
