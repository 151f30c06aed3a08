"""A provider prepares a target for a cell, and grants leases there."""

import itertools
import os
import re
import shlex
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelci.agent.wire import METRICS_VARIABLE
from accelci.backends.base import Launcher, Task
from accelci.backends.credentials import without_credentials
from accelci.backends.environments.toolkit import TOOLKIT_SECONDS, read_toolkit, toolkit_command, without_overrides
from accelci.dispatch.health.diagnosis import CardHealth, device_log_folder
from accelci.dispatch.jobs import Step
from accelci.dispatch.messages import AcquireLease, Message
from accelci.dispatch.options import Options
from accelci.dispatch.targets import Target, Toolkit
from accelci.hosts.locks import new_run_tag
from accelci.masking.mask import MASK
from accelci.model import Device
from accelci.plan.cells import Cell, Plan
from accelci.protocol.client import AgentClient
from accelci.scheduler.resources import id_of
from accelci.scheduler.shapes import Claim
from accelci.suites.base import Kind, LeaseContext, Order, Recorder
from accelci.suites.metrics import variables_for
from accelci.vendors import VENDORS, hiding_variables

_TEST_PORTS, _LIBRARY_PORTS = slice(0, 16), slice(32, 64)  # of a lease's block; a test may use the 15 after its own
LINK_PORTS = slice(16, 32)  # for the agent of a node
_FRAMEWORKS = ("torch", "torch_npu", "torch_mlu", "deepspeed", "paddlepaddle", "checkpoint_engine")
_PACKAGE = re.compile(r"^accelci-package (\w+)-(\S+?)(?:-py[\d.]+)?\.(?:dist|egg)-info$", re.MULTILINE)
# Importing a framework, or even importlib.metadata, would cost more than a short test takes.
_LIST_PACKAGES = f"""\
import os, sys
for folder in filter(os.path.isdir, sys.path[:0:-1]):
    for name in os.listdir(folder):
        if name.startswith({_FRAMEWORKS!r} + ("paddle",)): print("accelci-package", name)
"""


class Tags:
    """Makes the names for what a run starts. Each begins with the run's own, so the reaper finds them all."""

    def __init__(self) -> None:
        self.run = new_run_tag()
        self._numbers = itertools.count(1)

    def new(self) -> str:
        return f"{self.run}-{next(self._numbers)}"


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What a provider knows of its run."""

    id: str
    plan: Plan
    options: Options
    tags: Tags
    run_folders: Sequence[Path]  # never part of the source
    post: Callable[[Message], None]  # to the loop, from any thread


class FileTransfer(Protocol):
    """Carries files between the workers of a cell, where they share no folder."""

    def before_step(self, step: Step[object]) -> None: ...

    def after_step(self, step: Step[object]) -> None: ...

    def before_tests(self) -> None: ...

    def before_order(self, order: Order | None) -> None:
        """None where no more tests will run."""

    def save(self) -> None:
        """Fetches what the tests have written. A result counts only after this."""


class Lease(ABC):
    """Owns the use of some devices and a block of ports. It is held until `release`, through any number of workers.

    One thread uses it. Its methods raise MachineError.
    """

    health: CardHealth | None = None  # where accelci has to watch the cards itself
    files: FileTransfer | None = None

    def __init__(self, target: Target, launcher: Launcher, names: Sequence[str], ports: range) -> None:
        self.target, self.launcher, self.ports = target, launcher, ports
        self.vendor = VENDORS[target.cell.runner.vendor]
        self.node = target.host  # the machine that has the cards
        self.names = names  # of the devices, as the scheduler knows them
        self.devices = self.devices_named(names)
        self.versions = target.versions

    @abstractmethod
    def start_agent(self, stop: threading.Event, shown: Sequence[str] = ()) -> AgentClient:
        """For a worker. Its container is made for the devices that it is `shown`, where the lease holds none yet."""

    @abstractmethod
    def release(self) -> None:
        """Cards on which a process has survived stay withheld."""

    def stop_agent(self) -> str | None:
        """Ends the worker's processes, unless `release` does that. Returns those that would not end."""
        return None

    def extend(self, names: Sequence[str], resources: Collection[str], stop: threading.Event) -> bool:
        """Takes more resources, so that its devices are `names`. False where any of them is taken, busy or sick."""
        if not self.names:
            self.names, self.devices = names, self.devices_named(names)
        return True

    def switch_to(self, target: Target) -> None:
        """Its next agent starts in another revision's workspace, on the same cards."""
        raise NotImplementedError

    def take_host(self, stop: threading.Event) -> None:
        """Until its release, no run starts other work on its host. Waits for the tests that run there."""
        raise NotImplementedError

    def check_held(self) -> None:  # noqa: B027 - most leases end only with their workers
        """Before each order."""

    def announce_order(self) -> None:  # noqa: B027 - only runs that share a host take turns by themselves
        """Tells other runs that its last test has ended, so that they do not take the lease for one long test."""

    def check_host(self) -> None:  # noqa: B027 - a cluster is never lost as a whole
        """After the machine has failed a worker. Posts `HostLost` if that is why, so the loop hears of it first."""

    def killed_by_tests(self) -> str | None:
        """After the machine has failed a worker. Returns how the running tests caused that, if they did."""
        return None

    def devices_named(self, names: Sequence[str]) -> list[Device]:
        known = self.target.eligible.devices
        return [known.get(n) or Device(id=n, logical_id=n, model="cpu") for n in sorted(map(id_of, names))]

    def card_nodes(self, names: Sequence[str]) -> dict[str, list[str]] | None:
        """The files in /dev through which a process reaches these cards. In a container, all are its own."""
        if not names or self.vendor.name == "cpu":
            return None
        access = self.vendor.container_access(self.devices_named(names))
        own, shared = [*access.nodes], [*access.optional_nodes, *access.groups_of]
        return {"own": own, "shared": shared} if self.launcher.sees_host else {"own": own + shared, "shared": []}

    @abstractmethod
    def point_at_cards(self, env: dict[str, str], agent: AgentClient, names: Sequence[str]) -> dict[str, str]:
        """Returns `env` with the variables that tell a test its cards, whatever the workflow has set them to."""

    def bare_context(self, agent: AgentClient, record: Recorder) -> LeaseContext:
        """With the runner's and the suite's variables, but without those of the toolkit and the cards."""
        MASK.add_credentials(agent.environ)  # an image or a pod can have its own
        defaults = {"MASTER_ADDR": "127.0.0.1", "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        env = agent.environ | defaults | self.vendor.log_variables(device_log_folder(agent)) | self._user_variables()
        env |= revision.variables(env) if (revision := self.target.cell.other_revision) else {}
        of_image = self.launcher.contained and "PYTHONPATH" not in self._user_variables()
        return LeaseContext(
            agent=agent,
            suite=self.target.cell.suite,
            record=record,
            python=self.launcher.python,
            env=env | self.launcher.environment(env),
            width=len(self.names),
            ports=self.ports[_TEST_PORTS],
            sees_host=self.launcher.sees_host,
            image_path=agent.environ.get("PYTHONPATH", "") if of_image else "",
        )

    def test_variables(
        self, bare: LeaseContext, kind: Kind, toolkit: Mapping[str, str], names: Sequence[str]
    ) -> dict[str, str]:
        """For a test that is shown these devices. The lease's own win, since a fixed card or port would break it."""
        devices, users = self.devices_named(names), self._user_variables()
        env = {**bare.env, **without_overrides(toolkit, users)}
        env |= self.vendor.port_variables(self.ports[_LIBRARY_PORTS], devices)
        env |= {
            "ACCELCI_DEVICES": ",".join(str(device.id) for device in devices),
            "ACCELCI_DEVICE_COUNT": str(len(devices)),
            "ACCELCI_VENDOR": self.vendor.name,
            "ACCELCI_SOURCE": str(bare.suite.source),
        }
        env = self.point_at_cards(env, bare.agent, names)
        if not names or self.vendor.name == "cpu":
            env |= hiding_variables()
        env |= {name: value for name, value in kind.environment(env, len(devices)).items() if name not in users}
        env.pop("ACCELCI_USAGE", None)  # that of a run which tests this one
        env |= kind.usage.variables(bare.agent) if kind.usage else {}
        env.pop("MASTER_PORT", None)  # the agent picks a free one from the lease's block
        env.pop(METRICS_VARIABLE, None)
        env |= variables_for(bare)
        if not env.get("PYTHONHASHSEED", "").isdigit():
            env["PYTHONHASHSEED"] = "0"  # or ids that come from sets would differ between workers
        watcher = f"{bare.agent.folder}/accelci_agent/site"
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [watcher, env.get("PYTHONPATH")]))
        return env

    def _user_variables(self) -> dict[str, str]:
        runner, suite = self.target.cell.runner, self.target.cell.suite
        host = without_credentials(os.environ) if runner.secrets else {}
        return {name: host[name] for name in runner.secrets if name in host} | runner.env | suite.env


class Provider(ABC):
    """Owns one source of leases, which the scheduler sees as one host. Making one waits for nothing.

    Each call has a thread of its own, and may raise MachineError, or Stopped soon after `stop` is set.
    """

    name: str

    @abstractmethod
    def prepare(self, cell: Cell, task: Task) -> Target:
        """Posts `HostSurveyed` before it returns. Raises StepError where the project is to blame."""

    @abstractmethod
    def acquire(self, request: AcquireLease, stop: threading.Event) -> Lease | None:
        """None where another holder has the cards. Raises Unplaceable where no wait would help."""

    @abstractmethod
    def close(self) -> None:
        """Once every lease is released."""


class SharedProvider(Provider):
    """A provider with no scheduler of its own, so that the runs which share it must take turns by themselves.

    The loop's thread makes these calls, so they wait for nothing.
    """

    @abstractmethod
    def post_claims(self, claims: frozenset[Claim]) -> None: ...

    @abstractmethod
    def survey_again(self) -> None:
        """Posts `HostSurveyed` soon, even if nothing has changed."""


def node_variables(addresses: Sequence[str], rank: int) -> dict[str, str]:
    return {
        "ACCELCI_NODES": ",".join(addresses),
        "ACCELCI_NODE_RANK": str(rank),
        "ACCELCI_NODE_COUNT": str(len(addresses)),
        "ACCELCI_NODE_ADDRESS": addresses[rank],
    }


def load_toolkit(lease: Lease, bare: LeaseContext) -> Toolkit:
    vendor, before = lease.vendor, bare.env
    list_packages = f"{shlex.quote(bare.python)} -c {shlex.quote(_LIST_PACKAGES)} 2>/dev/null"
    bare.spawn(toolkit_command(vendor, vendor.versions_script, list_packages), cwd="/")
    said, variables = read_toolkit(bare.wait(TOOLKIT_SECONDS).exit.output, before)
    packages = {name: version for name, version in _PACKAGE.findall(said) if name in _FRAMEWORKS or "paddle" in name}
    versions = {**lease.versions, **vendor.read_versions(said), **packages}
    return Toolkit(variables, versions, os.path.dirname(bare.agent.folder))
