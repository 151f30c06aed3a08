"""The cards' device nodes, and whether the tests' user may open them."""

import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelci.app.doctor.findings import Finding, State
from accelci.config.settings import Runner
from accelci.hosts.base import Host
from accelci.model import Device
from accelci.vendors import VENDORS

_DESCRIBE = """for node; do
  if [ -r "$node" ] && [ -w "$node" ]; then open=1; else open=0; fi
  stat -L -c "$open,%a,%u,%g,%G,%n" -- "$node"
done"""
_FOR_OWNER, _FOR_GROUP = stat.S_IRUSR | stat.S_IWUSR, stat.S_IRGRP | stat.S_IWGRP
_LASTING = "A udev rule makes that outlast a restart."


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
    said = host.shell(_DESCRIBE, list(present)).communicate()[0].decode(errors="replace")
    return [
        _Node(path, int(mode, 8), int(owner), gid if group == "UNKNOWN" else group, is_open == "1")
        for is_open, mode, owner, gid, group, path in (line.split(",", 5) for line in said.splitlines())
    ]


def _listed(nodes: Sequence[_Node]) -> str:
    return ", ".join(map(str, nodes))
