"""The checks that need no lease: the lock folder, the vendor's tool, the cards, their nodes and the Docker engine."""

import importlib.util
import shlex
import stat
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelci.app.devices import devices_on
from accelci.app.doctor import Finding, State
from accelci.app.doctor.bundle import Bundle
from accelci.backends.base import Task
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.devices import devices_of, lift_command
from accelci.hosts.drain import drain_in
from accelci.hosts.locks import LockFolder, new_run_tag
from accelci.model import Device
from accelci.vendors import VENDORS, ascend

if TYPE_CHECKING:
    from accelci.backends.docker.engine import Engine

_DESCRIBE = """for node; do
  if [ -r "$node" ] && [ -w "$node" ]; then open=1; else open=0; fi
  stat -L -c "$open,%a,%u,%g,%G,%n" -- "$node"
done"""
_FOR_OWNER, _FOR_GROUP = stat.S_IRUSR | stat.S_IWUSR, stat.S_IRGRP | stat.S_IWGRP
_NVIDIA_LINK = "/dev/char/195:255"  # to /dev/nvidiactl
_LASTING = "A udev rule makes that outlast a restart."


def check_host(host: Host, runner: Runner, bundle: Bundle) -> Generator[Finding, None, Sequence[Device] | None]:
    """Returns the runner's cards, or None where no lease can be had. Raises MachineError where it is out of reach."""
    host.check()
    yield (lock_folder := _lock_folder(host))
    locks = lock_folder.state == "ok"
    if runner.vendor == "cpu":
        return () if locks else None
    return (yield from _cards(host, runner, bundle, locks=locks))


def check_history() -> Iterator[Finding]:
    if not importlib.util.find_spec("_sqlite3"):
        text = "accelci's Python was built without sqlite3, so runs keep no history"
        yield Finding("note", "history", text, "Install accelci with a Python that has it.")


def _lock_folder(host: Host) -> Finding:
    try:
        if holder := LockFolder(host).hold("claims", new_run_tag(), (), {}):
            holder.release()
        if drain := drain_in(LockFolder(host).survey()):
            return Finding("problem", "lock folder", f"the host is {drain}", "`accelci drain --lift` ends that.")
    except MachineError as error:
        return Finding("problem", "lock folder", str(error))
    return Finding("ok", "lock folder", "this user can hold a record in it")


def _cards(
    host: Host, runner: Runner, bundle: Bundle, *, locks: bool
) -> Generator[Finding, None, Sequence[Device] | None]:
    vendor, machine = VENDORS[runner.vendor], bundle.new_reading(host, runner.vendor, "at the start")
    try:
        found = machine.discover()
        devices = devices_of(runner, host, found)
    except MachineError as error:
        yield Finding("problem", "tool", str(error))
        return None
    yield Finding(
        "ok", "tool", f"it lists {len(found)} x {', '.join(sorted({device.model for device in found if device.model}))}"
    )
    if driver := vendor.driver_version(machine, found):
        yield Finding("ok", "driver", driver)
    else:
        yield Finding("note", "driver", "the tool shows no version", "Leave `requires.driver` out for this host.")
    yield from check_nodes(host, runner, devices)
    if runner.vendor == "ascend" and runner.backend == "docker":
        yield from _ascend_files(host, runner)
    if not locks:
        return None
    inventory = devices_on(host, [runner])
    yield from (Finding("problem", "cards", str(error)) for error in inventory.errors)
    rows = inventory.devices
    for row in rows:
        if row.state == "quarantined":
            lift = lift_command(host, row.vendor, row.id)
            yield Finding("problem", "cards", f"device {row.id} is {row.quarantine}", f"Once it is repaired: {lift}")
        elif row.state == "sick":
            reset = next((vendor.reset_command(device) for device in devices if device.id == row.id), None)
            remedy = f"Leave it out of the runner's `devices`, or {f'reset it: {reset}' if reset else 'see `dmesg`.'}"
            yield Finding("problem", "cards", f"device {row.id} is sick: {row.health}", remedy)
        elif row.state == "busy":
            remedy = "Stop that process, or leave the card out of the runner's `devices`."
            yield Finding("note", "cards", f"device {row.id} is busy with {row.holder}", remedy)
    free = sum(row.state == "free" for row in rows)
    if free:
        yield Finding("ok", "cards", f"{free} of {len(rows)} are free")
    else:
        yield Finding("problem", "cards", "none is free to test", "Try again once `accelci devices` shows a free one.")
    return devices if free else None


def _ascend_files(host: Host, runner: Runner) -> Iterator[Finding]:
    """A container silently goes without those that this user does not find on the host."""
    needs: dict[str, tuple[State, str]] = {
        ascend.LIBRARIES: ("problem", "torch_npu cannot be imported"),
        ascend.VERSION_FILE: ("note", "Paddle's plugin cannot be built"),
        ascend.TOOL: ("note", "no test can call npu-smi"),
    }
    found = host.owning_groups(list(needs))
    for path, (state, harm) in needs.items():
        if path not in found and not any(Path(path).is_relative_to(mount.target) for mount in runner.mounts):
            remedy = f"Let this user into its folder, or add it to the runner's `mounts` as PLACE:{path}:ro."
            yield Finding(state, "driver files", f"this user finds no {path}, so in a container {harm}", remedy)


@dataclass(frozen=True)
class _Node:
    """A device node's owner and permissions."""

    path: str
    mode: int
    owner: int
    group: str
    open_to_us: bool

    def allows(self, bits: int) -> bool:
        return self.mode & bits == bits

    def __str__(self) -> str:
        return f"{self.path} (mode {self.mode:03o}, group {self.group})"


def check_nodes(host: Host, runner: Runner, devices: Sequence[Device]) -> Iterator[Finding]:
    wanted, nodes = VENDORS[runner.vendor].container_access(devices).nodes, _nodes(host, runner, devices)
    if missing := [path for path in wanted if all(node.path != path for node in nodes)]:
        remedy = "Load the vendor's driver and see `dmesg`, or leave the card out of the runner's `devices`."
        yield Finding("problem", "nodes", f"missing: {', '.join(missing)}", remedy)
    closed = [node for node in nodes if not node.open_to_us]
    joinable = [node for node in closed if node.group != "root" and node.allows(_FOR_GROUP)]
    # Tests in a container do not run as this user, but the vendor's tool does.
    state: State = "problem" if runner.backend == "local" else "note"
    if joinable:
        groups = ",".join(sorted({node.group for node in joinable}))
        remedy = f"As root: usermod -aG {groups} USER. Then log in again, and restart any service that runs accelci."
        yield Finding(state, "nodes", f"this user may not open {_listed(joinable)}", remedy)
    if shut := [node for node in closed if node not in joinable]:
        paths = " ".join(node.path for node in shut)
        remedy = f"As root, with a GROUP that this user is in: chgrp GROUP {paths} && chmod ug+rw {paths}. {_LASTING}"
        yield Finding(state, "nodes", f"this user may not open {_listed(shut)}", remedy)
    if nodes and not missing and not closed:
        yield Finding("ok", "nodes", f"this user may open all {len(nodes)}")


def check_nodes_for(uid: int, host: Host, runner: Runner, devices: Sequence[Device]) -> Iterator[Finding]:
    """For a container's user, who is given the nodes' groups. The small test has met only one card."""
    nodes = _nodes(host, runner, devices) if uid else ()
    if closed := [node for node in nodes if not node.allows(_FOR_OWNER if node.owner == uid else _FOR_GROUP)]:
        remedy = f"As root: chmod ug+rw {' '.join(node.path for node in closed)}. {_LASTING}"
        yield Finding("problem", "nodes", f"the containers' user, {uid}, may not open {_listed(closed)}", remedy)


def _nodes(host: Host, runner: Runner, devices: Sequence[Device]) -> list[_Node]:
    access = VENDORS[runner.vendor].container_access(devices)
    present = host.owning_groups([*access.nodes, *access.optional_nodes])
    said = host.call(_DESCRIBE, list(present))[1]
    return [
        _Node(path, int(mode, 8), int(owner), gid if group == "UNKNOWN" else group, is_open == "1")
        for is_open, mode, owner, gid, group, path in (line.split(",", 5) for line in said.splitlines())
    ]


def _listed(nodes: Sequence[_Node]) -> str:
    return ", ".join(map(str, nodes))


def check_engine(host: Host, runner: Runner, slices: bool) -> Generator[Finding, None, bool]:
    """Pulls the image, as a run would. Returns whether a container is worth trying."""
    from accelci.backends.docker.engine import Engine  # the Docker SDK is slow to import

    try:
        engine = Engine(host)
        engine.check_fits(runner)
        with engine.doing("describe itself"):
            version, info = engine.api.version(), engine.api.info()
    except MachineError as error:
        yield Finding("problem", "engine", str(error))
        return False
    yield Finding(
        "ok",
        "engine",
        f"{'Podman' if engine.api.podman else 'Docker'} {version['Version']} (API {version['ApiVersion']})",
    )
    yield (runtime := _runtime(runner, info, slices))
    try:
        image = yield from _image(engine, runner, version["Arch"])
    except MachineError as error:
        image = Finding("problem", "image", str(error))
    yield image
    if runner.vendor == "nvidia" and info.get("CgroupDriver") == "systemd" and not host.owning_groups([_NVIDIA_LINK]):
        text = "/dev/char has no links to the GPUs, so under an older runc, tests lose them when systemd reloads"
        remedy = f"As root: nvidia-ctk system create-dev-char-symlinks --create-all. {_LASTING}"
        yield Finding("note", "runtime", text, remedy)
    return "problem" not in (runtime.state, image.state)


def _image(engine: "Engine", runner: Runner, architecture: str) -> Generator[Finding, None, Finding]:
    assert runner.image
    if runner.pull == "always" or not engine.has_image(runner.image):
        if runner.pull == "never":
            remedy = "Build it there, or bring it with `docker load`."
            return Finding("problem", "image", f"{runner.image} is missing, and `pull` is never", remedy)
        yield Finding("note", "image", f"pulling {runner.image}, which may take minutes")
        quiet = Task(stop=threading.Event(), emit=lambda event: None, new_tag=new_run_tag, hide=lambda secret: None)
        engine.pull(runner.image, quiet)
    with engine.doing(f"inspect the image {runner.image}"):
        image = engine.api.inspect_image(runner.image)
    if entrypoint := (image["Config"] or {}).get("Entrypoint"):
        remedy = "If it sets what the tests need, set that with the runner's `python` and `env`."
        yield Finding("note", "image", f"its ENTRYPOINT never runs: {shlex.join(entrypoint)}", remedy)
    if (built_for := image["Architecture"]) != architecture:
        text = f"{runner.image} is for {built_for}, and the host is {architecture}"
        return Finding("problem", "image", text, f"Build or pull it with --platform linux/{architecture}.")
    return Finding("ok", "image", f"{runner.image}, for {architecture}")


def _runtime(runner: Runner, info: dict[str, Any], slices: bool) -> Finding:
    offered = sorted(info.get("Runtimes") or ())
    if runner.runtime and runner.runtime not in offered:
        text = f"the engine has no {runner.runtime}, only {', '.join(offered)}"
        return Finding("problem", "runtime", text, "Install it and name it in daemon.json, or remove `runtime`.")
    if slices and runner.vendor == "ascend" and "ascend" not in offered:
        remedy = "Install the Ascend container runtime, or make static vNPUs."
        return Finding("note", "runtime", "without the runtime `ascend`, no slice can be made", remedy)
    if runner.privileged:
        text = "its containers are privileged, so they see every card, and leases are only advisory"
        return Finding("note", "runtime", text, "Remove `privileged`, unless the driver works only that way.")
    return Finding("ok", "runtime", runner.runtime or info.get("DefaultRuntime") or "the engine's default")
