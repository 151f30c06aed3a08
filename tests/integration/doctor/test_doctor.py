import shutil
import zipfile

import pytest

from support.backends import in_rig, over_ssh
from support.doctor import JOB, states


@pytest.mark.engine
def test_a_sound_runner_passes_and_each_fault_has_its_remedy(project, rig):
    in_rig(project, rig)
    project.workflow({"job": JOB}, {"runtime": "ascend", "devices": [4]})
    checks = ("lock folder", "tool", "driver", "nodes", "cards", "engine", "runtime", "image", "shared memory")
    wanted = {check: {"ok"} for check in (*checks, "versions")} | {"package index": {"note"}, "test": {"note"}}
    assert states(project.accelci("doctor").expect(0)) == wanted
    assert {"ASCEND_VISIBLE_DEVICES": "4"} in rig.runtime_requests()

    project.workflow({"job": JOB}, {"shm_size": "64m"})
    assert "-> Set the runner's `shm_size`" in project.accelci("doctor").expect(3).output

    project.workflow({"job": JOB}, {"runtime": "absent", "image": "absent:1", "pull": "never", "devices": [3, 4]})
    done = project.accelci("doctor").expect(3)
    faulty = {check for check, found in states(done).items() if "problem" in found}
    assert faulty == {"runtime", "image", "nodes", "cards"}
    assert done.output.count(" -> ") == 4
    assert rig.containers() == []


@pytest.mark.extended
@pytest.mark.engine
@pytest.mark.xdist_group("ssh")
def test_a_host_over_ssh_gets_the_same_checks(project, ssh_client, ssh_host):
    over_ssh(project, ssh_client, ssh_host)
    project.workflow({"job": JOB})
    done = project.accelci("doctor").expect(0)
    assert [states(done)[check] for check in ("lock folder", "tool", "nodes", "engine", "image")] == [{"ok"}] * 5
    assert "ran, but has no torch_npu" in done.output


def test_the_bundle_holds_the_tools_answers_and_no_secret(project, fake_tools, tmp_path):
    fake_tools.ascend([0, 1], health={1: "Critical"})
    project.env |= {"PATH": f"{fake_tools.path}:{project.env['PATH']}", "HUB": "hub-secret"}
    project.write("requirements.txt", "")
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "NOTE": "private-value"}
    runner = {"vendor": "ascend", "devices": [0, 1], "env": env, "secrets": ["HUB"]}
    project.workflow({"job": JOB | {"requirements": "requirements.txt"}}, runner)
    project.accelci("quarantine", 1, "--reason", "see hub-secret").expect(0)
    done = project.accelci("doctor", "--bundle", "report.zip").expect(3)
    assert (states(done)["package index"], states(done)["test"]) == ({"problem"}, {"note"})
    with zipfile.ZipFile(project.root / "report.zip") as bundle:
        text = b"".join(map(bundle.read, bundle.namelist())).decode()
    assert all(part in text for part in ("$ npu-smi info", "Critical", "see ***", "NOTE", "1 --vendor ascend --lift"))
    assert "hub-secret" not in text + done.output
    assert "private-value" not in text
    assert "--bundle" in project.accelci("doctor", "--bundle", "no/such.zip").expect(2).output


def test_a_missing_python_is_the_one_problem(project):
    project.workflow({"job": JOB}, {"python": "python9"})
    done = project.accelci("doctor").expect(3)
    assert done.output.count(" -> ") == 1
    assert "-> Set the runner's `python`" in done.output


def test_a_probe_that_fails_on_every_card_is_itself_in_doubt(project, fake_tools):
    fake_tools.ascend([0])
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.workflow({"job": JOB}, {"vendor": "ascend", "devices": [0], "probe": "false"})
    assert "-> It passes on no card" in project.accelci("doctor").expect(3).output


@pytest.mark.skipif(any(map(shutil.which, ["npu-smi", "cnmon", "nvidia-smi"])), reason="this host has cards")
def test_without_a_workflow_or_a_tool_it_says_that_no_card_was_checked(project):
    done = project.accelci("doctor").expect(0)
    assert (states(done)["tool"], states(done)["test"]) == ({"note"}, {"ok"})
