"""Podman's socket in place of Docker's."""

import signal
import subprocess

import pytest
from docker.utils import version_lt

from rig.image import derive_image
from support.backends import wait_for_start
from support.project import wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]

TESTS = """
    import glob, tiny, torch
    def test_card(): assert glob.glob("/dev/davinci?") == ["/dev/davinci4"]
"""
NVIDIA_SMI = """
    #!/bin/sh
    case $1 in
      --query-gpu=index*) echo 'index, uuid, name, memory.used [MiB], memory.total [MiB]'
        for n in 0 1; do echo "$n, GPU-$n, NVIDIA L4, 0 MiB, 23034 MiB"; done ;;
      *) echo 'gpu_uuid, pid' ;;
    esac
"""


def command(line, **keys):
    return {"kind": "command", "command": line, **keys}


@pytest.mark.extended
def test_a_suite_with_everything_runs_as_under_docker(project, podman, index):
    stale = f"mkdir -p {project.root} /data; touch {project.root}/stale"
    image = derive_image(podman, stale, "USER tester", "VOLUME /data")
    project.write("requirements.txt", "tiny==1\n")
    project.write("test_it.py", TESTS)
    line = """
        test ! -e stale; id -un; cat /data/who; touch ~/.cache/a deep/a
        echo x | tee -a deep/kept/n >> ~/.cache/x/n; cat deep/kept/n ~/.cache/x/n > out
    """
    keys = {"requirements": "requirements.txt", "setup": "id -un > /data/who"}
    suites = {
        "one": command(line, **keys, caches=["~/.cache/x", "deep/kept"], artifacts=["out"], devices=0),
        "unit": {"kind": "pytest", **keys, "build": "test -s out; pip install torch==1", "needs": ["one"]},
    }
    project.workflow(suites, {"image": image, "vendor": "ascend", "devices": [4]})
    project.commit()
    for times in (2, 4):
        run = project.accelci("run").expect(0)
        assert run.log("one").split() == ["tester", "root"]
        assert next(run.folder.glob("artifacts/*/out")).read_text() == "x\n" * times
    assert index.downloads.count("tiny-1") == 1
    assert podman.containers() == []
    cleaned = project.accelci("clean", "--older-than", "0").expect(0).output
    assert (cleaned.count("removed environment: "), f" of {project.root} on {image}" in cleaned) == (1, True)
    assert podman.volumes() == []


@pytest.mark.extended
def test_a_killed_run_leaves_nothing(project, podman):
    project.workflow({"one": command("sleep 99")})
    process = project.start("run")
    wait_for_start(project, "one")
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    api, of_a_run = podman.client.api, {"label": "accelci.run"}
    wait_until(lambda: not api.containers(all=True) and not api.volumes(of_a_run)["Volumes"], 30)


def test_what_podman_would_ignore_is_refused_by_name(project, podman):
    project.workflow({"one": command("true")}, {"runtime": "ascend"})
    assert "it is Podman, which ignores" in " ".join(project.accelci("run").expect(3).output.split())


@pytest.mark.extended
def test_gpus_are_asked_for_by_their_cdi_names_or_else_refused(project, podman, tmp_path):
    project.write("../bin/nvidia-smi", NVIDIA_SMI).chmod(0o755)
    project.env["PATH"] = f"{tmp_path}/bin:{project.env['PATH']}"
    project.workflow({"one": command("env | grep ^CDI_")}, {"vendor": "nvidia", "devices": [1]})
    run = project.accelci("run")
    if version_lt(podman.version, "5.8"):
        assert "which is too old. Install Podman 5.8" in " ".join(run.expect(3).output.split())
    else:
        assert run.expect(0).log("one") == "CDI_GPU_1=yes\n"


@pytest.mark.extended
def test_an_mlus_node_with_a_colon_in_its_name_is_passed_or_else_refused(project, podman):
    node = "/dev/cambr-msgq:1"
    project.workflow({"one": command(f"cat {node} || true")}, {"vendor": "mlu", "devices": [1]})
    # Linux keeps major 60 for local use, so no driver answers. A container that may not open it gets EPERM before that.
    subprocess.run([*podman.prefix, "mknod", node, "c", "60", "26"], check=True)
    try:
        run = project.accelci("run")
    finally:
        subprocess.run([*podman.prefix, "rm", node], check=True)
    if version_lt(podman.version, "5.8"):
        assert f"cannot pass {node}, since its name has a colon. Install" in run.expect(3).test("one")["message"]
    else:
        assert "No such device or address" in run.expect(0).log("one")
