"""NVIDIA GPUs. A device's id is its `nvidia-smi` index; the engine's NVIDIA hook supplies the driver."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors.base import ContainerAccess, FaultTable, Machine, Vendor, process_filter, runtime_request
from accelci.vendors.tables import Unreadable, check_ids, number, optional_number, read_tool

_GPU_FIELDS = ("index", "uuid", "name", "memory.used", "memory.total")
_PROCESS_FIELDS = ("gpu_uuid", "pid")
_SICK_STATES = ("[Unknown Error]", "[GPU is lost]", "[GPU requires reset]")
_LOST = "Unable to determine the device handle"  # printed for a GPU that has fallen off the bus
_NO_SUCH_GPU = "No devices were found"
_MAX_GPUS = 64
_MINOR = re.compile(r"GPU UUID *: (\S+)\n(?:(?!.*GPU UUID).*\n)*? *Minor Number *: ([0-9]{1,3})\b")
_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_START_CUDA = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0) and 'CUDA does not start')"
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


@dataclass(frozen=True, kw_only=True, slots=True)
class Gpu(Device):
    """A device with the names that do not depend on the other GPUs."""

    uuid: str = ""  # empty for one that is lost
    minor: int | None = None  # the N of /dev/nvidiaN, which need not be its index


class Nvidia(Vendor):
    """NVIDIA's GPUs, found with `nvidia-smi`."""

    name = "nvidia"
    versions_script = _CUDA_VERSIONS
    faults = _FAULTS

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        return self.discover_again(machine, ())

    def discover_again(self, machine: Machine, known: Sequence[Device]) -> tuple[Device, ...]:
        before = {gpu.uuid: gpu.minor for gpu in known if isinstance(gpu, Gpu)}
        try:
            gpus, choices = _ask(machine), [list[str]()]
        except MachineError as error:
            if _LOST not in str(error):
                raise
            gpus = _one_by_one(machine)
            choices = [["-i", str(gpu.id)] for gpu in gpus if gpu.uuid]
            if {gpu.uuid for gpu in gpus} != before.keys():
                _check_the_rest(machine, gpus)
        if any(gpu.uuid not in before for gpu in gpus if gpu.uuid):
            before = {uuid: minor for choice in choices for uuid, minor in _minors(machine, choice).items()}
        return tuple(replace(gpu, minor=before.get(gpu.uuid)) for gpu in gpus)

    def network_variables(self, interface: str, address: str) -> dict[str, str]:
        return {"NCCL_SOCKET_IFNAME": f"={interface}"}  # without the sign, eth1 would also match eth10

    def container_access(self, devices: Sequence[Device], **_: object) -> ContainerAccess:
        if not devices:
            return ContainerAccess()
        # The hook adds the nodes too, but systemd does not learn of those, and takes them away when it reloads.
        own = [f"/dev/nvidia{gpu.minor}" for gpu in devices if isinstance(gpu, Gpu) and gpu.minor is not None]
        return ContainerAccess(
            gpu_ids=tuple(map(_name_of, devices)),
            optional_nodes=(*own, *_CONTROL_NODES),
            network_nodes=("/dev/infiniband",),
        )

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        visible, requested = process_filter(devices, sees_host=sees_host), runtime_request(devices)
        if any(map(_follows_a_lost_one, devices)):
            # All by UUID, since torch reads a list that begins with an index only as far as its first UUID.
            requested = ",".join(gpu.uuid for gpu in sorted(devices, key=lambda gpu: gpu.id) if isinstance(gpu, Gpu))
            visible = requested if sees_host else visible
        return {
            "CUDA_VISIBLE_DEVICES": visible,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as nvidia-smi counts; by itself CUDA puts the fastest first
            "NVIDIA_VISIBLE_DEVICES": requested,
        }

    def driver_version(self, machine: Machine, devices: Sequence[Device] = ()) -> str | None:
        healthy = [str(gpu.id) for gpu in devices if not gpu.sick]
        choice = ["-i", healthy[0]] if 0 < len(healthy) < len(devices) else []
        try:
            words = machine.run_tool(_query("gpu", ["driver_version"], choice)).split()
        except MachineError:
            return None
        return next((word for word in words if word[0].isdigit()), None)

    def reset_command(self, device: Device) -> str:
        return f"nvidia-smi --gpu-reset -i {device.id}  # as root, on an idle host: NVLink may take other GPUs with it"


def _follows_a_lost_one(device: Device) -> bool:
    return isinstance(device, Gpu) and device.logical_id != device.id


def _name_of(device: Device) -> str:
    """It is not documented whether CUDA counts a lost GPU, so an index after one could mean another's card."""
    return device.uuid if isinstance(device, Gpu) and _follows_a_lost_one(device) else str(device.id)


def _query(subject: str, fields: Sequence[str], choice: Sequence[str]) -> list[str]:
    return ["nvidia-smi", f"--query-{subject}={','.join(fields)}", "--format=csv", *choice]


def _ask(machine: Machine, choice: Sequence[str] = ()) -> list[Gpu]:
    """Raises MachineError with the tool's own words where one of the chosen GPUs is lost."""
    gpus = read_tool(machine, _query("gpu", _GPU_FIELDS, choice), _read_gpus, _ADVICE)
    processes = read_tool(machine, _query("compute-apps", _PROCESS_FIELDS, choice), _read_processes, _ADVICE)
    return [replace(gpu, processes=tuple(pid for uuid, pid in processes if uuid == gpu.uuid)) for gpu in gpus]


def _one_by_one(machine: Machine) -> list[Gpu]:
    """A lost GPU fails a query of all, but the others still answer for themselves."""
    gpus: list[Gpu] = []
    for index in range(_MAX_GPUS):
        try:
            gpus.append(replace(_ask(machine, ["-i", str(index)])[0], logical_id=sum(bool(g.uuid) for g in gpus)))
        except MachineError as error:
            if _LOST in str(error):
                gpus.append(Gpu(id=index, logical_id=index, model="", health="lost", sick=True, card=index))
            elif gpus and _NO_SUCH_GPU in str(error):
                break
            else:
                raise
    return gpus


def _check_the_rest(machine: Machine, gpus: Sequence[Gpu]) -> None:
    """A lost GPU often keeps CUDA from starting on all others. Tests would then fail, and be blamed for it."""
    if not (lost := ", ".join(str(gpu.id) for gpu in gpus if not gpu.uuid)):
        return
    rest = ",".join(gpu.uuid for gpu in gpus if gpu.uuid)
    if not rest:
        raise MachineError("`nvidia-smi` reaches none of the GPUs. See `dmesg`, and restart the host.")
    try:
        machine.run_tool(["env", f"CUDA_VISIBLE_DEVICES={rest}", "python3", "-c", _START_CUDA])
    except MachineError as error:
        raise MachineError(f"GPU {lost} is lost, and the others may not work: restart the host. {error}") from None


def _minors(machine: Machine, choice: Sequence[str]) -> dict[str, int]:
    """By UUID. No field of `--query-gpu` has them, and some drivers have none."""
    with suppress(MachineError):
        return {uuid: int(minor) for uuid, minor in _MINOR.findall(machine.run_tool(["nvidia-smi", "-q", *choice]))}
    return {}


def _read_gpus(output: str) -> list[Gpu]:
    if _LOST in output:  # newer drivers list the others, and exit with 0
        raise Unreadable(f"it says '{_LOST}'")
    gpus = sorted(map(_gpu, _rows(output, _GPU_FIELDS)), key=lambda gpu: gpu.id)
    check_ids(gpu.id for gpu in gpus)
    return gpus


def _gpu(row: dict[str, str]) -> Gpu:
    index = number(row["index"], "a GPU's index")
    fault = next((row[field].strip("[]") for field in _GPU_FIELDS if row[field] in _SICK_STATES), None)
    return Gpu(
        id=index,
        uuid=row["uuid"],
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
