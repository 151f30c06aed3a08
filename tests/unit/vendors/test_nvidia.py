"""A host with NVIDIA GPUs: their nodes, and one that has fallen off the bus."""

import pytest

from accelci.errors import MachineError
from accelci.vendors import VENDORS

NVIDIA = VENDORS["nvidia"]
MINORS = (2, 3, 0, 1)  # as on a board whose GPUs the kernel met in another order


class GpuHost:
    """Words and statuses are from users' reports, such as wookayin/gpustat issue 125."""

    def __init__(self, lost=(), lists_the_rest=False, cuda_starts=True):
        self.lost, self.lists_the_rest, self.cuda_starts, self.calls = lost, lists_the_rest, cuda_starts, []

    def run_tool(self, argv):
        self.calls.append(argv)
        if argv[0] != "nvidia-smi":
            if not self.cuda_starts:
                raise MachineError("it exited with 1: CUDA does not start")
            return ""
        chosen = [int(argv[-1])] if "-i" in argv else range(4)
        if chosen[0] > 3:
            raise MachineError("it exited with 6: No devices were found")
        lost = [n for n in chosen if n in self.lost]
        notice = "".join(f"Unable to determine the device handle for GPU{n}: Unknown Error\n" for n in lost)
        chosen = [n for n in chosen if n not in lost]
        if lost and not (self.lists_the_rest and chosen):
            raise MachineError(f"it exited with 255: {notice}")
        if argv[1] == "-q":
            return "".join(
                f"    GPU UUID   : GPU-{n}\n    GPU PDI    : 0x1\n    Minor Number   : {MINORS[n]}\n" for n in chosen
            )
        fields = argv[1].partition("=")[2].split(",")
        rows = {
            "index": [f"{n}, GPU-{n}, NVIDIA L4, 1 MiB, 23034 MiB" for n in chosen],
            "gpu_uuid": [f"GPU-{n}, 77" for n in chosen if n == 3],
            "driver_version": ["580.1"] * len(chosen),
        }
        return notice + "\n".join([", ".join(fields), *rows[fields[0]], ""])


def test_a_container_gets_the_nodes_of_its_own_gpus():
    access = NVIDIA.container_access(NVIDIA.discover(GpuHost())[:2])
    assert access.gpu_ids == ("0", "1")
    assert {node for node in access.optional_nodes if node[-1].isdigit()} == {"/dev/nvidia2", "/dev/nvidia3"}
    assert {"/dev/nvidiactl", "/dev/nvidia-uvm"} <= set(access.optional_nodes)
    assert access.network_nodes == ("/dev/infiniband",)


def test_a_routine_reading_takes_two_calls_and_keeps_the_nodes():
    first, host = NVIDIA.discover(GpuHost()), GpuHost()
    assert NVIDIA.discover_again(host, first) == first
    assert len(host.calls) == 2


@pytest.mark.parametrize("lists_the_rest", [False, True])
def test_a_lost_gpu_is_sick_and_the_others_are_used(lists_the_rest):
    host = GpuHost(lost=[1], lists_the_rest=lists_the_rest)
    found = NVIDIA.discover(host)
    assert [(gpu.id, gpu.sick, gpu.processes) for gpu in found] == [
        (0, False, ()),
        (1, True, ()),
        (2, False, ()),
        (3, False, (77,)),
    ]
    assert NVIDIA.driver_version(host, found) == "580.1"
    assert NVIDIA.environment(found[:1], sees_host=True)["CUDA_VISIBLE_DEVICES"] == "0"
    assert NVIDIA.environment(found[2:], sees_host=True)["CUDA_VISIBLE_DEVICES"] == "GPU-2,GPU-3"
    assert NVIDIA.environment(found[::2], sees_host=True)["CUDA_VISIBLE_DEVICES"] == "GPU-0,GPU-2"
    assert NVIDIA.environment(found[2:], sees_host=False)["CUDA_VISIBLE_DEVICES"] == "0,1"
    access = NVIDIA.container_access(found[2:3])
    assert (access.gpu_ids, access.optional_nodes[0]) == (("GPU-2",), "/dev/nvidia0")


@pytest.mark.parametrize(
    ("host", "words"),
    [(GpuHost(lost=[1], cuda_starts=False), "GPU 1 is lost, and the others"), (GpuHost(lost=range(4)), "none of the")],
)
def test_a_loss_that_takes_every_gpu_is_the_machines_fault(host, words):
    with pytest.raises(MachineError, match=words):
        NVIDIA.discover_again(host, NVIDIA.discover(GpuHost()))
