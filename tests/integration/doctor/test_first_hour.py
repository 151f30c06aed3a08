"""What would fail the first run on a real host, and that doctor says so before."""

import json
import subprocess

import pytest

from rig.ascend_driver import LIBRARIES
from support.backends import in_rig
from support.doctor import JOB, findings, with_runners

pytestmark = pytest.mark.engine

# As the profile of Docker before 20.10.10 answers a call that it does not know (moby/moby issue 42680).
OLD_SECCOMP = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["clone3"], "action": "SCMP_ACT_ERRNO"}]}


def test_a_thread_that_cannot_start_under_an_old_seccomp_profile(project, rig):
    in_rig(project, rig, "cpu")
    project.workflow({"job": JOB}, {"security_opt": [f"seccomp={json.dumps(OLD_SECCOMP)}"]})
    [problem] = findings(project.accelci("doctor").expect(3), state="problem")
    assert (problem.check, "20.10.10" in problem.remedy) == ("threads", True)


@pytest.mark.extended
def test_a_setup_that_needs_a_pip_which_the_image_lacks(project, rig):
    in_rig(project, rig, "cpu")
    empty = project.write("../empty/file", "").parent
    no_module = {"mounts": [f"{empty}:/usr/lib/python3/dist-packages:ro"]}
    no_command = {"mounts": [f"{empty}/file:/usr/bin/pip:ro"]}
    with_runners(project, JOB | {"setup": "pip install --no-index ."}, sound={}, module=no_module, command=no_command)
    done = project.accelci("doctor").expect(3)
    assert [(each.runner, each.state, each.text.partition("but ")[2]) for each in findings(done, check="pip")] == [
        ("module", "problem", "the tests' Python has no pip, and ensurepip cannot add one"),
    ]  # a container's `pip` is `python3 -m pip`, so the command is never missing there


def test_a_driver_that_is_not_where_containers_get_it_from(project, rig):
    in_rig(project, rig)
    with_runners(
        project, plain={"devices": [4]}, mended={"devices": [4], "mounts": [f"{LIBRARIES}.moved:{LIBRARIES}:ro"]}
    )
    hidden = [LIBRARIES, f"{LIBRARIES}.moved"]
    subprocess.run([*rig.prefix, "mv", *hidden], check=True)
    try:
        done = project.accelci("doctor").expect(3)
    finally:
        subprocess.run([*rig.prefix, "mv", *reversed(hidden)], check=True)
    [problem] = findings(done, state="problem")
    assert (problem.runner, problem.check) == ("plain", "driver files")
    assert "torch_npu cannot be imported" in problem.text


def test_a_runner_on_which_checkpoint_engine_cannot_find_its_card(project, rig):
    in_rig(project, rig)
    suite = {"preset": "checkpoint-engine"}
    with_runners(project, suite, sound={"devices": [0, 1], "pid": "host"}, wrong={"devices": [1, 2]})
    done = project.accelci("doctor").expect(3)
    pid, cards = findings(done, state="problem")
    assert (pid.runner, pid.remedy) == ("wrong", "Set the runner's `pid: host`.")
    assert (cards.runner, cards.text.endswith("the runner has [1, 2]")) == ("wrong", True)
    assert "/etc/hccn.conf" in findings(done, runner="sound", check="suite", state="note")[0].text
