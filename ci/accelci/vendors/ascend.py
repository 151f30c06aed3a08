"""Huawei Ascend NPUs."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from accelci.errors import MachineError
from accelci.model import Device
from accelci.vendors import hccn
from accelci.vendors.base import (
    ContainerAccess,
    FaultTable,
    Machine,
    StaticSlice,
    Vendor,
    process_filter,
    runtime_request,
)
from accelci.vendors.npu_smi import Chip, read_info, read_map, read_vnpus
from accelci.vendors.tables import read_tool
from accelci.vendors.topology import Groups, GroupsOfFour, Topology, pairs

_MAX_CHIPS = 64
_RUNTIME = "ascend"
_FIRST_VNPU, _VNPUS_PER_CHIP = 100, 16
_CONTROL_NODES = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
LIBRARIES, TOOL = "/usr/local/Ascend/driver/lib64", "/usr/local/bin/npu-smi"
VERSION_FILE, CHIP_ADDRESSES = "/usr/local/Ascend/driver/version.info", "/etc/hccn.conf"
_NOT_FROM_RUNTIME = (VERSION_FILE, "/etc/ascend_install.info")  # the Ascend runtime mounts the others itself
_DRIVER_FILES = ("/usr/local/dcmi", TOOL, LIBRARIES, *_NOT_FROM_RUNTIME)
_NO_CHIP = ""  # the Ascend runtime of 2023 takes `void` for a bad number, and starts no container
# Besides Alarm and Critical there is UNKNOWN, for a chip that is absent or has not started.
_USABLE = ("ok", "warning")
_RESET_SCOPE = "on some servers, such as the Box16, this resets every chip"
_ADVICE = (
    "Check that the driver is loaded and that the user may open /dev/davinci_manager (usually group HwHiAiUser); "
    "in a container, error -8005 or -8020 means that another container holds one of its chips."
)
_TORCH_NPU_FOR_CANN = {
    "8.1.RC1": ("2.5.1", "2.4.0.post4"),
    "8.2.RC1": ("2.6.0", "2.5.1.post1"),
    "8.3.RC1": ("2.8.0", "2.7.1"),
    "8.5.0": ("2.9.0", "2.8.0.post2", "2.7.1.post2"),
    "9.0.0": ("2.9.0.post2", "2.8.0.post4"),
    "9.1.0": ("2.12.0", "2.11.0", "2.10.0.post4"),
}

# A code that ends in 9999 is a catch-all, and says nothing.
_FAULTS = FaultTable(
    {
        "hardware": {
            "507010": "the device's heartbeat was lost",
            "507053": "device memory error",
            "507054": "multi-bit ECC error in HBM",
            "507056": "link error",
            "0x40F84E00": "the device's heartbeat was lost",
            "0x80E01801": "multi-bit ECC error in HBM",
            "0x80E18402": "ECC error in HBM",
        },
        "infrastructure": {
            "-8005": "the management interface did not start, often because another container holds the chip",
            "-8020": "another container holds the chip",
            "507033": "the device did not start",
            "507901": "the host lost its connection to the device",
            "E39007": "a process on the device did not start in time",
            "EI0019": "an HCCL port is taken",
            "EJ0001": "an earlier job is still running on the device",
            "EJ0002": "a network port of the device is down",
            "EJ0003": "a port is taken",
            "EL0001": "the device is absent",
            "EL0005": "the device is busy",
        },
        "setup": {
            "107001": "the device id is not valid",
            "207004": "there is no device",
            "507008": "the chip's version cannot be read",
            "EE1015": "the driver is too old",
        },
        "ambiguous": {
            "507055": "suspected device memory error",
            "507057": "suspected fault of a peer",
            "507899": "internal error of the driver",
            "EI0002": "HCCL timed out waiting, as it also does after a rank crashes",
            "EI0006": "HCCL timed out connecting, as it also does after a rank crashes",
            "EI0013": "RoCE error",
        },
        "test": {
            "107000": "a parameter is not valid",
            "507011": "a model failed to execute",
            "EI0005": "the ranks disagree about a collective's parameters",
            **dict.fromkeys(("207001", "EL0004", "NPU out of memory"), "the device is out of memory"),
            **dict.fromkeys(("507014", "507034"), "a kernel timed out"),
            **dict.fromkeys(("507015", "507018", "507035"), "a kernel raised an exception"),
        },
    }
)

# Huawei's scripts need bash, so bash runs each and hands back the variables that it changed.
# ATB has a build for each C++ ABI. Its script would import torch to choose, which is slow, and chooses wrongly
# where that fails. So it is told the ABI, which torch's CMake file names where it is the old one.
_LOAD_CANN = r"""
accelci_load() {
  command -v bash >/dev/null || return 0
  eval "$(bash -c '
    declare -A accelci_before
    for accelci_name in $(compgen -e); do accelci_before[$accelci_name]=${!accelci_name}; done
    accelci_quote=$1 accelci_script=$2
    shift 2
    . "$accelci_script" >/dev/null 2>&1 </dev/null
    set +eu
    for accelci_name in $(compgen -e); do
      accelci_value=${!accelci_name}
      case $accelci_name in _ | PWD | OLDPWD | SHELLOPTS) continue ;; esac
      [ "$accelci_value" != "${accelci_before[$accelci_name]}" ] || continue
      accelci_escaped=$accelci_quote\"$accelci_quote\"$accelci_quote
      echo "export $accelci_name=$accelci_quote${accelci_value//$accelci_quote/$accelci_escaped}$accelci_quote"
    done' accelci "'" "$@")"
}
for accelci_path in /usr/local/Ascend/driver/lib64/common /usr/local/Ascend/driver/lib64/driver; do
  case ":${LD_LIBRARY_PATH:-}:" in
    *":$accelci_path:"*) ;;
    *) [ ! -d "$accelci_path" ] || export LD_LIBRARY_PATH="$accelci_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
  esac
done
for accelci_path in "${HOME:-}/Ascend/ascend-toolkit" "${HOME:-}/Ascend/cann" \
    /usr/local/Ascend/ascend-toolkit /usr/local/Ascend/cann; do
  if [ -z "${ASCEND_HOME_PATH:-}" ] && [ -r "$accelci_path/set_env.sh" ]; then
    accelci_load "$accelci_path/set_env.sh"
    break
  fi
done
for accelci_path in "${HOME:-}/Ascend/nnal/atb" /usr/local/Ascend/nnal/atb; do
  if [ -z "${ATB_HOME_PATH:-}" ] && [ -r "$accelci_path/set_env.sh" ]; then
    accelci_abi=$(python3 -c 'import importlib.util, pathlib
torch = pathlib.Path(importlib.util.find_spec("torch").origin).parent
print(int(b"CXX11_ABI=0" not in (torch / "share/cmake/Torch/TorchConfig.cmake").read_bytes()))' 2>/dev/null || echo 1)
    accelci_load "$accelci_path/set_env.sh" "--cxx_abi=$accelci_abi"
    break
  fi
done
unset accelci_path accelci_abi
unset -f accelci_load
"""

_CANN_VERSIONS = r"""
for accelci_path in "${ASCEND_HOME_PATH:-/usr/local/Ascend/ascend-toolkit/latest}"/*-linux/ascend_toolkit_install.info
do
  [ ! -r "$accelci_path" ] || { sed -n 's/^version=/accelci-version toolkit /p' "$accelci_path"; echo; }
done
"""


class Ascend(Vendor):
    """Huawei's NPUs, found with `npu-smi`."""

    name = "ascend"
    idle_memory_mb = 6144  # an idle 910B shows 3 to 4 GB
    toolkit_script = _LOAD_CANN
    versions_script = _CANN_VERSIONS
    log_globs = ("**/plog-*.log", "**/device-*.log")
    faults = _FAULTS
    # The device plugin mounts nothing, and the runtime only some of this, with a chip. The plugin's own pod mounts it.
    driver_folder = "/usr/local/Ascend/driver"

    def discover(self, machine: Machine) -> tuple[Device, ...]:
        return self.discover_again(machine, ())

    def discover_again(self, machine: Machine, known: Sequence[Device]) -> tuple[Device, ...]:
        ask_for_map = partial(read_tool, machine, ["npu-smi", "info", "-m"], read_map, _ADVICE)
        with ThreadPoolExecutor(1) as beside:  # a call can take seconds, and a first reading mostly needs both
            early_map = None if known else beside.submit(ask_for_map)
            chips = read_tool(machine, ["npu-smi", "info"], read_info, _ADVICE)
        before = {(device.card, device.chip): device for device in known if not device.sick}
        # Ids move only as a chip goes, comes or fails.
        if len(chips) == len(known) and all(chip.address in before and not _is_sick(chip) for chip in chips):
            again = (_device(chip, before[chip.address].id, before[chip.address].logical_id) for chip in chips)
            return tuple(sorted(again, key=lambda device: device.id))
        if any(chip.logical_id is None for chip in chips):
            mapped = early_map.result() if early_map else ask_for_map()
            chips = [_with_mapped_ids(chip, mapped) for chip in chips]
        physical = _physical_ids(chips, machine)
        ascending = sorted(physical)
        devices = [_device(chip, n, ascending.index(n)) for chip, n in zip(chips, physical, strict=True)]
        return tuple(sorted(devices, key=lambda device: device.id))

    def container_access(
        self,
        devices: Sequence[Device],
        *,
        runtime: str | None = None,
        template: str | None = None,
        static: int | None = None,
    ) -> ContainerAccess:
        if not devices:  # importing torch_npu needs the driver's libraries, even where no card is opened
            return ContainerAccess(mounts=_DRIVER_FILES)
        if (template or static is not None) and len(devices) > 1:
            raise ValueError("a slice is part of one chip")
        nodes = tuple(_node(device.id) for device in devices)
        env = {"ASCEND_VISIBLE_DEVICES": runtime_request(devices)}
        if static is not None:
            nodes = (_vnpu_node(static),)
            env = {"ASCEND_VISIBLE_DEVICES": str(static), "ASCEND_RUNTIME_OPTIONS": "VIRTUAL"}
        elif template:
            env["ASCEND_VNPU_SPECS"], runtime = template, _RUNTIME
        if runtime == _RUNTIME:
            mounts = (*_NOT_FROM_RUNTIME, CHIP_ADDRESSES)
            return ContainerAccess(env=env, runtime=runtime, mounts=mounts, groups_of=(*nodes, *_CONTROL_NODES))
        plain = ContainerAccess(optional_nodes=_CONTROL_NODES, mounts=(*_DRIVER_FILES, CHIP_ADDRESSES))
        if static is None:
            return replace(plain, nodes=nodes)
        # The Ascend runtime may be the engine's default, and must not add the whole chip.
        return replace(plain, renamed_nodes={nodes[0]: _node(static)}, env={"ASCEND_VISIBLE_DEVICES": _NO_CHIP})

    def environment(self, devices: Sequence[Device], *, sees_host: bool) -> dict[str, str]:
        return {
            "ASCEND_RT_VISIBLE_DEVICES": process_filter(devices, sees_host=sees_host),
            "ASCEND_VISIBLE_DEVICES": runtime_request(devices, _NO_CHIP),
        }

    def _topology_of_model(self, devices: Sequence[Device]) -> Topology:
        if any(map(_is_a3, devices)):
            rule = "an A3 lease has one die, or whole pairs: 0 and 1, 2 and 3, and so on"
            return Groups(pairs(device.id for device in devices), 2, rule)
        return GroupsOfFour() if any(map(_is_first_910, devices)) else Topology()

    def static_slices(self, machine: Machine, devices: Sequence[Device]) -> tuple[StaticSlice, ...]:
        nodes = machine.owning_groups([node for device in devices for node in _vnpu_nodes(device)])
        found = []
        for device in devices:
            if nodes.keys().isdisjoint(_vnpu_nodes(device)):
                continue
            with suppress(MachineError):  # the driver or the model does not know the query
                listed = read_vnpus(machine.run_tool(["npu-smi", "info", "-t", "info-vnpu", *_address(device)]))
                found += [StaticSlice(n, device.id, name, used) for n, name, used in listed if _vnpu_node(n) in nodes]
        return tuple(found)

    def port_variables(self, ports: range, devices: Sequence[Device] = ()) -> dict[str, str]:
        variables = {"HCCL_IF_BASE_PORT": str(ports[0])}
        if devices and not any(map(_has_fixed_ports, devices)):
            variables["HCCL_HOST_SOCKET_PORT_RANGE"] = f"{ports[0]}-{ports[-1]}"  # an image's own would beat the other
            variables["HCCL_NPU_SOCKET_PORT_RANGE"] = "auto"  # or all processes on a chip want its port 16666
        return variables

    def network_variables(self, interface: str, address: str) -> dict[str, str]:
        return {"HCCL_IF_IP": address, "HCCL_SOCKET_IFNAME": f"={interface}"}

    def width_across_hosts(self, devices: Sequence[Device], width: int) -> int | None:
        if any("310" in device.model for device in devices):
            return None
        return width + width % 2 if any(map(_is_a3, devices)) else width

    def links_down(self, machine: Machine, devices: Sequence[Device]) -> list[str]:
        return [f"the link of chip {device.id} is down" for device in devices if hccn.is_down(machine, device.id)]

    def most_processes(self, device: Device) -> int | None:
        """By HCCL's user guide."""
        year = re.match("[0-9]+", device.driver or "")
        if _has_fixed_ports(device) or (year and int(year[0]) < 25):
            return 1
        return 6 if _is_a3(device) or "950" in device.model else 8

    def log_variables(self, folder: str) -> dict[str, str]:
        return {"ASCEND_PROCESS_LOG_PATH": folder}

    def mismatch(self, versions: Mapping[str, str]) -> str | None:
        """Which torch_npu goes with which CANN and torch. Only what is known is reported."""
        cann, torch, plugin = (versions.get(key, "").partition("+")[0] for key in ("toolkit", "torch", "torch_npu"))
        problems = []
        if _release_of(torch) and _release_of(plugin) and _release_of(torch) != _release_of(plugin):
            problems.append(f"torch_npu {plugin} needs torch {_release_of(plugin)}, not {torch}")
        meant = next((release for release, plugins in _TORCH_NPU_FOR_CANN.items() if plugin in plugins), None)
        if meant and (fitting := _TORCH_NPU_FOR_CANN.get(cann.upper())) and plugin not in fitting:
            others = " or ".join(fitting)
            problems.append(f"torch_npu {plugin} is made for CANN {meant}; CANN {cann} goes with {others}")
        return "; ".join(problems) or None

    def reset_command(self, device: Device) -> str | None:
        if device.card is None:  # the tool no longer lists it
            return None
        warning = "an A3 also resets the card's other die and a partner card" if _is_a3(device) else _RESET_SCOPE
        return f"npu-smi set -t reset {' '.join(_address(device))}  # as root, on an idle host: {warning}"


def _is_a3(device: Device) -> bool:
    return re.fullmatch(r"Ascend910|(Ascend)?910(C|_93\w*)", device.model) is not None


def _is_first_910(device: Device) -> bool:
    """Its grades include a plain 910B, which has 32 GB. The later 910B1 to 910B4 are another generation."""
    graded = re.fullmatch(r"910|(Ascend)?910(Pro|Premium)?[AB]", device.model)
    return graded is not None and not (device.model.endswith("B") and (device.memory_total_mb or 0) > 32768)


def _has_fixed_ports(device: Device) -> bool:
    return _is_first_910(device) or "310" in device.model


def _address(device: Device) -> list[str]:
    return ["-i", str(device.card), *([] if device.chip is None else ["-c", str(device.chip)])]


def _vnpu_node(vnpu: int) -> str:
    return f"/dev/vdavinci{vnpu}"


def _vnpu_nodes(device: Device) -> list[str]:
    return [_vnpu_node(_FIRST_VNPU + _VNPUS_PER_CHIP * device.id + n) for n in range(_VNPUS_PER_CHIP)]


def _node(physical_id: int) -> str:
    return f"/dev/davinci{physical_id}"


def _is_sick(chip: Chip) -> bool:
    return chip.health is not None and chip.health.lower() not in _USABLE


def _with_mapped_ids(chip: Chip, mapped: list[Chip]) -> Chip:
    card, position = chip.address
    for entry in mapped:
        if entry.address[0] == card and position in (None, entry.address[1]):
            physical = entry.physical_id if chip.physical_id is None else chip.physical_id
            return replace(chip, logical_id=entry.logical_id, physical_id=physical)
    if _is_sick(chip):  # it will not be leased, and must not take the other cards with it
        return chip
    raise MachineError(
        f"`npu-smi info` lists card {card}, but `npu-smi info -m` does not give its logical id. "
        "Compare the two on that host: the card may be resetting."
    )


def _physical_ids(chips: list[Chip], machine: Machine) -> list[int]:
    """From the best evidence that there is. Only the A3 prints them."""
    shown = [chip.physical_id for chip in chips if chip.physical_id is not None]
    logical = [chip.logical_id for chip in chips if chip.logical_id is not None]
    cards = [chip.address[0] for chip in chips]

    def one_each(ids: list[int]) -> bool:
        return len(set(ids)) == len(chips)

    if one_each(shown):
        return shown
    existing = machine.owning_groups([_node(n) for n in range(_MAX_CHIPS)])
    nodes = [n for n in range(_MAX_CHIPS) if _node(n) in existing]
    if one_each(nodes) and one_each(logical):  # the driver counts logical ids along the nodes
        return [nodes[sorted(logical).index(n)] for n in logical]
    # A 310's card id is its slot; those of the training servers are their chips' own.
    if one_each(cards) and max(cards) < _MAX_CHIPS and not chips[0].model.removeprefix("Ascend").startswith("310"):
        return cards
    if one_each(logical):
        return logical
    raise MachineError(
        "Cannot tell which /dev/davinciN belongs to which chip. "
        "Report the output of `npu-smi info`, `npu-smi info -m` and `ls /dev/davinci*` as a bug in accelci."
    )


def _device(chip: Chip, physical_id: int, rank: int) -> Device:
    return Device(
        id=physical_id,
        logical_id=rank if chip.logical_id is None else chip.logical_id,
        model=chip.model,
        health=chip.health,
        sick=_is_sick(chip),
        memory_used_mb=chip.memory_used_mb,
        memory_total_mb=chip.memory_total_mb,
        card=chip.address[0],
        chip=chip.address[1],
        processes=chip.processes,
        driver=chip.driver,
    )


def _release_of(version: str) -> str | None:
    match = re.match(r"[0-9]+\.[0-9]+\.[0-9]+", version)
    return match[0] if match else None
