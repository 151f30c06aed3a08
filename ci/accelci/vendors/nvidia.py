"""NVIDIA GPUs. A device's id is its `nvidia-smi` index; the engine's NVIDIA hook supplies nodes and driver."""

from collections.abc import Sequence
from dataclasses import replace

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, FaultTable, Machine, Vendor, process_filter, runtime_request
from accelci.vendors.tables import Unreadable, check_ids, number, optional_number, read_tool

_GPU_FIELDS = ("index", "uuid", "name", "memory.used", "memory.total")
_PROCESS_FIELDS = ("gpu_uuid", "pid")
_SICK_STATES = ("[Unknown Error]", "[GPU is lost]", "[GPU requires reset]")
_ADVICE = "Check that the driver is loaded, and that its libraries are of the same version."

_FAULTS = FaultTable(
    {
        "hardware": {
            "uncorrectable ECC error encountered": "uncorrectable ECC error",
            "uncorrectable NVLink error": "link error",
        },
        "infrastructure": {"busy or unavailable": "the device is busy"},
        "setup": {
            "CUDA driver version is insufficient": "the driver is too old",
            "no CUDA-capable device is detected": "there is no device",
        },
        "test": {
            "CUDA out of memory": "the device is out of memory",
            **dict.fromkeys(("device-side assert triggered", "an illegal memory access"), "a kernel failed"),
        },
    }
)

_CUDA_VERSIONS = r"""
if [ -n "${CUDA_VERSION:-}" ]; then
  echo "accelci-version toolkit $CUDA_VERSION"
elif command -v nvcc >/dev/null; then
  nvcc --version | sed -n 's/.*, V\([0-9.]*\).*/accelci-version toolkit \1/p'
fi
"""


class Nvidia(Vendor):
    """NVIDIA's GPUs, found with `nvidia-smi`."""

    name = "nvidia"
    versions_script = _CUDA_VERSIONS
    faults = _FAULTS

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        gpus = read_tool(machine, _query("gpu", _GPU_FIELDS), _read_gpus, _ADVICE)
        processes = read_tool(machine, _query("compute-apps", _PROCESS_FIELDS), _read_processes, _ADVICE)
        return tuple(
            replace(device, processes=tuple(pid for where, pid in processes if where == uuid)) for uuid, device in gpus
        )

    def container_access(self, devices: Sequence[Device], **_: object) -> ContainerAccess:
        return ContainerAccess(gpu_ids=tuple(str(device.id) for device in devices))

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        return {
            "CUDA_VISIBLE_DEVICES": process_filter(devices, sees_host=sees_host),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi counts; by itself CUDA puts the fastest first
            "NVIDIA_VISIBLE_DEVICES": runtime_request(devices),
        }

    def driver_version(self, machine: Machine, devices: Sequence[Device] = ()) -> str | None:
        try:
            words = machine.run_tool(_query("gpu", ["driver_version"])).split()
        except MachineError:
            return None
        return next((word for word in words if word[0].isdigit()), None)

    def reset_command(self, device: Device) -> str:
        return f"nvidia-smi --gpu-reset -i {device.id}  # as root, on an idle host: NVLink may take other GPUs with it"


def _query(subject: str, fields: Sequence[str]) -> list[str]:
    return ["nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv"]


def _read_gpus(output: str) -> list[tuple[str, Device]]:
    gpus = [(row["uuid"], _device(row)) for row in _rows(output, _GPU_FIELDS)]
    check_ids(device.id for _, device in gpus)
    return sorted(gpus, key=lambda gpu: gpu[1].id)


def _device(row: dict[str, str]) -> Device:
    index = number(row["index"], "a GPU's index")
    fault = next((row[field].strip("[]") for field in _GPU_FIELDS if row[field] in _SICK_STATES), None)
    return Device(
        id=index,
        logical_id=index,
        model="" if row["name"] in _SICK_STATES else row["name"],
        health=fault,
        sick=fault is not None,
        memory_used_mb=optional_number(row["memory.used"].removesuffix(" MiB")),
        memory_total_mb=optional_number(row["memory.total"].removesuffix(" MiB")),
        card=index,
    )


def _read_processes(output: str) -> list[tuple[str, int]]:
    pids = [(row["gpu_uuid"], optional_number(row["pid"])) for row in _rows(output, _PROCESS_FIELDS)]
    return [(uuid, pid) for uuid, pid in pids if pid is not None]


def _rows(output: str, fields: Sequence[str]) -> list[dict[str, str]]:
    lines = [[cell.strip() for cell in line.split(",")] for line in output.split("\n") if "," in line]
    for start, line in enumerate(lines):
        header = [label.partition(" [")[0] for label in line]
        if set(fields) <= set(header):
            rows = lines[start + 1 :]
            if any(len(row) != len(header) for row in rows):
                raise Unreadable("a line does not fit the header")
            return [dict(zip(header, row, strict=True)) for row in rows]
    raise Unreadable(f"it has no header with {', '.join(fields)}")
