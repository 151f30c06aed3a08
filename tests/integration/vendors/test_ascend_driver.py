"""What the simulated driver refuses, and that a run gives it no reason to."""

import subprocess

import pytest

from rig.ascend_driver import LIBRARIES, TOOL
from support.project import wait_until

pytestmark = [pytest.mark.root, pytest.mark.engine]

OPEN = "python3 -c 'import torch; torch.ones(1, device=\"npu\")'"
# As `npu_generate_uuid` of MoonshotAI/checkpoint-engine behaves.
FINDS_ITS_CARD = """
    import os, subprocess, pytest
    @pytest.mark.gpu
    def test_update():
        import torch
        torch.npu.set_device(torch.npu.device_count() - 1)
        answers = (subprocess.check_output(["npu-smi", "info", "-t", "proc-mem", "-i", str(n)]) for n in range(8))
        assert any(b"id:%d " % os.getpid() in answer for answer in answers)
"""
MEET_IN_HCCL = """
    import os, pathlib, time, pytest
    @pytest.mark.parametrize("name", "ab")
    def test_group(name):
        import torch
        os.environ.update(RANK="0", WORLD_SIZE="1", MASTER_PORT="0")
        try:
            torch.distributed.init_process_group("hccl")
        finally:
            pathlib.Path("/tmp/met-" + name).touch()
        while len([*pathlib.Path("/tmp").glob("met-*")]) < 2:
            time.sleep(0.05)
"""


def test_the_driver_refuses_what_a_real_one_does(rig, ascend_driver):
    keys = ascend_driver.image_keys()

    def start(script, chips=(), driver=(LIBRARIES, TOOL)):
        return rig.client.containers.run(
            rig.image,
            ["sh", "-c", script],
            environment=keys["env"] | {"LD_LIBRARY_PATH": f"{LIBRARIES}/driver", "ASCEND_HOME_PATH": "/cann"},
            devices=[f"/dev/davinci{name}" for name in (*chips, "_manager")],
            volumes=[*keys["mounts"], *(f"{path}:{path}:ro" for path in driver)],
            network_mode="none",
            detach=True,
        )

    def output(*args, **options):
        container = start(*args, **options)
        container.wait()
        said = container.logs().decode()
        container.remove()
        return said

    assert "libascend_hal.so: cannot open" in output("python3 -c 'import torch'", driver=())
    idle = start(f"{OPEN} && echo opened; sleep 100", [4])
    try:
        wait_until(idle.logs)
        refused = output(f"{OPEN}; npu-smi info", [4, 6])
    finally:
        idle.remove(force=True)
    assert "EL0005" in refused
    assert "the device is used. ret is -8020" in refused
    said = output(f"{OPEN} && npu-smi info -t proc-mem -i 4 && npu-smi info -t proc-mem -i 0", [4, 6])
    assert "No process in device" in said
    assert said.endswith("Invalid card id.\n")


@pytest.mark.extended
def test_processes_that_share_a_chip_get_ports_of_their_own(project, ascend_driver):
    project.pytest_suite(MEET_IN_HCCL, {"devices": [4]}, workers=2, timeout=60)
    project.accelci("run").expect(0)


@pytest.mark.extended
def test_checkpoint_engine_finds_its_card_while_the_first_is_wanted_elsewhere(project, ascend_driver):
    project.write("test_update.py", FINDS_ITS_CARD)
    suites = {"other": {"kind": "command", "command": "sleep 4"}, "update": {"preset": "checkpoint-engine"}}
    project.workflow(suites, {"devices": [0, 1, 2], "pid": "host"})
    assert project.accelci("run").expect(0).test("test_update")["width"] == 3


def test_a_build_has_the_drivers_files_under_the_ascend_runtime(project, ascend_driver):
    build = "python3 -c 'import torch_npu' && grep Version= /usr/local/Ascend/driver/version.info"
    suites = {
        name: {"kind": "command", "build": build, "build_devices": count, "command": OPEN}
        for name, count in (("cardless", 0), ("on_a_chip", 1))
    }
    project.workflow(suites, {"runtime": "ascend", "devices": [4, 6]})
    project.accelci("run").expect(0)
    assert ascend_driver.refusals == []


def test_a_setup_can_import_torch_npu_and_opens_no_chip(project, ascend_driver):
    setup = "python3 -c 'import torch; assert not torch.npu.is_available()'"
    project.workflow({"job": {"kind": "command", "setup": setup, "command": OPEN}}, {"devices": [4]})
    project.accelci("run").expect(0)


@pytest.mark.extended
@pytest.mark.parametrize("runner", [{}, {"runtime": "ascend"}], ids=["nodes", "runtime"])
def test_a_container_with_a_chip_has_the_chips_addresses(project, rig, ascend_driver, runner):
    """Mooncake reads them: vllm-ascend's docs/source/tutorials/features/pd_disaggregation_mooncake_single_node.md."""
    project.workflow({"job": {"kind": "command", "command": "cat /etc/hccn.conf"}}, runner | {"devices": [4]})
    subprocess.run([*rig.prefix, "sh", "-c", "echo address_4=192.0.2.4 >/etc/hccn.conf"], check=True)
    try:
        assert project.accelci("run").expect(0).log("job") == "address_4=192.0.2.4\n"
    finally:
        subprocess.run([*rig.prefix, "rm", "/etc/hccn.conf"], check=True)
