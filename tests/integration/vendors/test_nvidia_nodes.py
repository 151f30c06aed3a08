"""Which nodes a real engine gives a container on a host with GPUs and an RDMA card."""

import subprocess

import pytest

from support.backends import in_rig

pytestmark = pytest.mark.engine

FIELDS = "index,uuid,name,memory.used,memory.total"
ANSWERS = {
    f"--query-gpu={FIELDS} --format=csv": f"{FIELDS}\n0, GPU-a, L4, 0 MiB, 9 MiB\n1, GPU-b, L4, 0 MiB, 9 MiB\n",
    "--query-compute-apps=gpu_uuid,pid --format=csv": "gpu_uuid, pid\n",
    "-q": "GPU UUID : GPU-a\nMinor Number : 1\nGPU UUID : GPU-b\nMinor Number : 0\n",
}
MAKE = "cd /dev; mkdir infiniband; for n in nvidia0 nvidia1 nvidiactl infiniband/uverbs0; do cp -a null $n; done"


@pytest.mark.parametrize(("network", "rdma"), [("none", []), ("host", ["/dev/infiniband/uverbs0"])])
def test_a_container_has_its_own_gpus_node_and_rdma_only_on_the_hosts_network(project, rig, fake_tools, network, rdma):
    in_rig(project, rig, "nvidia")
    fake_tools.answer("nvidia-smi", ANSWERS)
    look = {"kind": "command", "command": "find /dev -name 'nvidia*' -o -name 'uverbs*' | sort"}
    project.workflow({"look": look}, {"devices": [0], "network": network})
    subprocess.run([*rig.prefix, "sh", "-ec", MAKE], check=True)
    try:
        run = project.accelci("run", env={"PATH": f"{fake_tools.path}:{project.env['PATH']}"}).expect(0)
    finally:
        subprocess.run([*rig.prefix, "sh", "-ec", "rm -r /dev/infiniband /dev/nvidia[01] /dev/nvidiactl"], check=True)
    assert run.log("look").split() == [*rdma, "/dev/nvidia1", "/dev/nvidiactl"]
