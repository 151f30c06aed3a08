"""The checks that need no lease. They reach the machine only through `Host`."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from accelci.cli.doctor.findings import Finding
from accelci.cli.inventory import stock_of
from accelci.config.settings import Runner
from accelci.dispatch.allotment import devices_of
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder, new_run_tag
from accelci.hosts.quarantines import lift_command
from accelci.model import Device
from accelci.vendors import VENDORS

_OLDEST_API, _OLDEST_API_FOR_GPUS = ((1, 25), "1.13"), ((1, 40), "19.03")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CLOSED = 'for node; do [ -r "$node" ] && [ -w "$node" ] || stat -L -c "%n (group %G)" -- "$node"; done'


@dataclass
class _Transcribed:
    """A host whose tools' answers are kept for the bundle."""

    host: Host
    transcript: list[str]

    def run_tool(self, argv: Sequence[str]) -> str:
        output = self.host.run_tool(argv)
        self.transcript.append(f"{self.host.name}$ {' '.join(argv)}\n{output}")
        return output

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        return self.host.owning_groups(paths)

    def cores(self) -> int:
        return self.host.cores()


def check_host(host: Host, runner: Runner, slices: bool, transcript: list[str]) -> Generator[Finding, None, bool]:
    """Returns whether a test on a lease is worth trying. Raises MachineError where the host is out of reach."""
    host.check()
    ready = yield from _lock_folder(host)
    if runner.vendor != "cpu":
        ready &= yield from _cards(host, runner, transcript, locks=ready)
    if runner.backend == "docker":
        try:
            for finding in _engine(host, runner, slices):
                ready &= finding.state != "problem"
                yield finding
        except MachineError as error:
            yield Finding("problem", "engine", str(error))
            return False
    return ready


def _lock_folder(host: Host) -> Generator[Finding, None, bool]:
    try:
        if hold := LockFolder(host).hold("claims", new_run_tag(), (), {}):
            hold.release()
    except MachineError as error:
        yield Finding("problem", "lock folder", str(error))
        return False
    yield Finding("ok", "lock folder", "this user can hold a record in it")
    return True


def _cards(host: Host, runner: Runner, transcript: list[str], *, locks: bool) -> Generator[Finding, None, bool]:
    vendor, machine = VENDORS[runner.vendor], _Transcribed(host, transcript)
    try:
        found = vendor.discover(machine)
        devices = devices_of(runner, host, found)
    except MachineError as error:
        yield Finding("problem", "tool", str(error))
        return False
    yield Finding("ok", "tool", f"it lists {len(found)} x {', '.join(sorted({device.model for device in found}))}")
    if driver := vendor.driver_version(machine, found):
        yield Finding("ok", "driver", driver)
    else:
        yield Finding("note", "driver", "the tool shows no version", "Leave `requires.driver` out for this host.")
    yield from _nodes(host, runner, devices)
    if not locks:
        return False
    rows, troubles = stock_of(host, [runner])
    yield from (Finding("problem", "cards", str(trouble)) for trouble in troubles)
    for row in rows:
        if row.state == "quarantined":
            lift = lift_command(host, row.vendor, row.id)
            yield Finding("problem", "cards", f"device {row.id} is {row.quarantine}", f"Once it is mended: {lift}")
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
    return bool(free)


def _nodes(host: Host, runner: Runner, devices: Sequence[Device]) -> Iterator[Finding]:
    access = VENDORS[runner.vendor].container_access(devices)
    present = host.owning_groups([*access.nodes, *access.optional_nodes])
    if missing := [node for node in access.nodes if node not in present]:
        remedy = "Load the vendor's driver and see `dmesg`, or leave the card out of the runner's `devices`."
        yield Finding("problem", "nodes", f"missing: {', '.join(missing)}", remedy)
    elif closed := host.shell(_CLOSED, list(present)).communicate()[0].decode(errors="replace").splitlines():
        remedy = "Add this user to that group with `usermod -aG`, and log in again."
        # A container's user is given the nodes' groups.
        text = f"this user may not open {', '.join(closed)}"
        yield Finding("problem" if runner.backend == "local" else "note", "nodes", text, remedy)
    elif present:
        yield Finding("ok", "nodes", f"this user may open all {len(present)}")


def _engine(host: Host, runner: Runner, slices: bool) -> Iterator[Finding]:
    from accelci.backends.docker.engine import Engine

    assert runner.image
    engine = Engine(host)
    with engine.doing("describe itself"):
        version, info = engine.api.version(), engine.api.info()
        image = engine.api.inspect_image(runner.image) if engine.has_image(runner.image) else None
    api, release = _OLDEST_API_FOR_GPUS if runner.vendor == "nvidia" else _OLDEST_API
    text = f"Docker {version['Version']} (API {version['ApiVersion']})"
    if tuple(map(int, re.findall(r"\d+", version["ApiVersion"]))) < api:
        yield Finding("problem", "engine", f"{text} is too old", f"Install Docker {release} or later.")
    else:
        yield Finding("ok", "engine", text)
    yield _runtime(runner, info, slices)
    yield _image(runner, image, _ARCHITECTURES.get(info["Architecture"], version["Arch"]))


def _runtime(runner: Runner, info: dict[str, Any], slices: bool) -> Finding:
    offered = sorted(info.get("Runtimes") or ())
    if runner.runtime and runner.runtime not in offered:
        text = f"the engine has no {runner.runtime}, only {', '.join(offered)}"
        return Finding("problem", "runtime", text, "Install it and name it in daemon.json, or remove `runtime`.")
    if slices and runner.vendor == "ascend" and "ascend" not in offered:
        remedy = "Install the Ascend container runtime, or make static vNPUs."
        return Finding("note", "runtime", "without the runtime `ascend`, no slice can be made", remedy)
    return Finding("ok", "runtime", runner.runtime or info.get("DefaultRuntime") or "the engine's default")


def _image(runner: Runner, image: dict[str, Any] | None, architecture: str) -> Finding:
    if image is None and runner.pull == "never":
        remedy = "Build it there, or bring it with `docker load`."
        return Finding("problem", "image", f"{runner.image} is missing, and `pull` is never", remedy)
    if image is None:
        return Finding("note", "image", f"{runner.image} is not there yet", "The test that follows pulls it.")
    if image["Architecture"] != architecture:
        text = f"{runner.image} is for {image['Architecture']}, and the host is {architecture}"
        return Finding("problem", "image", text, f"Build or pull it with --platform linux/{architecture}.")
    return Finding("ok", "image", f"{runner.image}, for {architecture}")
