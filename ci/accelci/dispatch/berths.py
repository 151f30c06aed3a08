"""A cell's place on one host: its devices there, and the workplace that starts its workers."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.backends.base import Launch, Launcher
from accelci.backends.credentials import without_credentials
from accelci.dispatch.health.monitor import CardWatch
from accelci.dispatch.keeper import Keeper
from accelci.dispatch.providers.devices import Allotment
from accelci.hosts.locks import Hold
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.protocol.client import AgentClient
from accelci.scheduler.resources import chip_of, id_of
from accelci.scheduler.shapes import Reach
from accelci.suites.base import Kind
from accelci.vendors.base import ContainerAccess, Vendor

TEST_PORTS, LIBRARY_PORTS = slice(0, 16), slice(32, 64)  # of a lease's block; a test may use the 15 after its own


def device_logs(agent: AgentClient) -> str:
    return f"{agent.folder}/device-logs"


@dataclass(kw_only=True)
class Berth:
    cell: Cell
    keeper: Keeper
    watch: CardWatch
    launcher: Launcher
    allotment: Allotment
    versions: dict[str, str]
    toolkit: dict[str, str] | None = None  # the variables that load CANN or Neuware, once a worker has found them
    loading: threading.Lock = field(default_factory=threading.Lock)  # one worker finds them for all
    probed: dict[int, float] = field(default_factory=dict)  # the watch's `upset_at` when each card last passed
    set_aside: dict[str, str] = field(default_factory=dict)  # why the probe keeps this cell off each of these cards

    @property
    def vendor(self) -> Vendor:
        return self.watch.vendor

    @property
    def reach(self) -> Reach:
        """The allotment's, without the cards that are set aside."""
        whole = self.allotment.reach
        devices = [name for name in whole.devices if name not in self.set_aside]
        singles = whole.singles and [name for name in whole.singles if chip_of(name) not in self.set_aside]
        return replace(whole, devices=devices, singles=singles)

    def devices(self, names: Sequence[str]) -> list[Device]:
        known, ids = self.allotment.devices, sorted(map(id_of, names))
        return [self.watch.latest(known.get(n) or Device(id=n, logical_id=n, model="cpu")) for n in ids]

    def access(self, names: Sequence[str]) -> ContainerAccess:
        piece = self.allotment.slices.get(names[0]) if names else None
        template, static = (piece.template, piece.static) if piece else (None, None)
        return self.vendor.container_access(
            self.devices(names), runtime=self.cell.runner.runtime, template=template, static=static
        )

    def launch(self, tag: str, names: Sequence[str], hold: Hold) -> Launch:
        return Launch(tag=tag, access=self.access(names), env=self._pointers(names), remember=hold.add_note)

    def _pointers(self, names: Sequence[str]) -> dict[str, str]:
        variables = self.vendor.environment(self.devices(names), sees_host=self.launcher.sees_host)
        return variables | (dict(self.access(names).env) if self.cell.runner.backend != "local" else {})

    def base_environment(self, agent: AgentClient) -> dict[str, str]:
        defaults = {"MASTER_ADDR": "127.0.0.1", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        env = agent.environ | defaults | self.vendor.log_variables(device_logs(agent)) | self._users
        return env | self.launcher.environment(env)

    @property
    def _users(self) -> dict[str, str]:
        runner = self.cell.runner
        host = without_credentials(os.environ) if runner.secrets else {}
        return {name: host[name] for name in runner.secrets if name in host} | runner.env | self.cell.suite.env

    def environment(self, kind: Kind, agent: AgentClient, names: Sequence[str], ports: range) -> dict[str, str]:
        """A test's variables. The lease's own win, since a hard-coded card or port would break it."""
        devices, users = self.devices(names), self._users
        env = self.base_environment(agent)
        env |= {name: value for name, value in (self.toolkit or {}).items() if users.get(name, "") in value}
        env |= self._pointers(names) | self.vendor.port_variables(ports[LIBRARY_PORTS], devices)
        env |= {
            "ACCELCI_DEVICES": ",".join(str(device.id) for device in devices),
            "ACCELCI_DEVICE_COUNT": str(len(devices)),
            "ACCELCI_VENDOR": self.vendor.name,
            "ACCELCI_SOURCE": str(self.cell.suite.source),
        }
        env |= {name: value for name, value in kind.environment(env, len(devices)).items() if name not in users}
        env.pop("MASTER_PORT", None)  # the agent picks a free one from the lease's block
        if not env.get("PYTHONHASHSEED", "").isdigit():
            env["PYTHONHASHSEED"] = "0"  # or ids that come from sets would differ between workers
        watcher = f"{agent.folder}/accelci_agent/site"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [watcher, env.get("PYTHONPATH")]))
        return env
