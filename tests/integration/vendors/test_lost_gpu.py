"""A run on a host where one of three GPUs has fallen off the bus."""

import shutil
import subprocess

import pytest

from rig.needs import require

# The words are those of users' reports: wookayin/gpustat issue 125.
NVIDIA_SMI = """
    #!/bin/sh
    case "$*" in
      *"-i 0" | *"-i 2") for gpu; do :; done ;;
      *"-i 3") echo 'No devices were found'; exit 6 ;;
      *) echo 'Unable to determine the device handle for GPU0000:41:00.0: Unknown Error'; exit 255 ;;
    esac
    case $1 in
      --query-gpu=index*) echo 'index, uuid, name, memory.used [MiB], memory.total [MiB]'
        echo "$gpu, GPU-$gpu, NVIDIA L4, 0 MiB, 23034 MiB" ;;
      --query-compute-apps*) echo 'gpu_uuid, pid' ;;
    esac
"""
CUDA_SUCCESS, CUDA_ERROR_UNKNOWN = 0, 999


@pytest.fixture
def run_where_cuda_answers(project):
    require(shutil.which("gcc"), "needs gcc")
    driver = project.write("../driver/nvidia-smi", NVIDIA_SMI).parent
    (driver / "nvidia-smi").chmod(0o755)
    project.env |= {"PATH": f"{driver}:{project.env['PATH']}", "LD_LIBRARY_PATH": str(driver)}
    project.runner = {"backend": "local", "vendor": "nvidia"}
    project.workflow({"job": {"kind": "command", "command": "echo $CUDA_VISIBLE_DEVICES", "devices": 2}})

    def run(status):
        code = f"int cuInit(unsigned flags) {{ return {status}; }}"
        compiler = ["gcc", "-shared", "-fPIC", "-xc", "-o", driver / "libcuda.so.1", "-"]
        subprocess.run(compiler, input=code, text=True, check=True)
        return project.accelci("run")

    return run


def test_the_tests_get_the_other_two(run_where_cuda_answers):
    assert run_where_cuda_answers(CUDA_SUCCESS).expect(0).log("job") == "GPU-0,GPU-2\n"


def test_no_test_is_blamed_where_cuda_starts_on_none(run_where_cuda_answers):
    test = run_where_cuda_answers(CUDA_ERROR_UNKNOWN).expect(3).test("job")
    assert (test["outcome"], test["reason"]) == ("not_run", "machine")
    assert "GPU 1 is lost, and the others may not work" in test["message"]
