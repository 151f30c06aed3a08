"""A Kubernetes cluster. The scheduler sees it as one host, whose devices only count how much to ask for at once."""

import threading
from dataclasses import dataclass, replace

from accelci.backends.base import Task
from accelci.backends.kubernetes.backend import KubernetesBackend
from accelci.backends.network import without_logins
from accelci.backends.shared import Shared
from accelci.causes import Why
from accelci.config.hami import ChipSpec
from accelci.config.host import load_host_settings
from accelci.config.settings import Runner
from accelci.dispatch.messages import AcquireLease, HostSurveyed, Noticed
from accelci.dispatch.providers.base import Provider, RunContext
from accelci.dispatch.providers.pod_lease import ClusterTarget, PodLease
from accelci.dispatch.targets import EligibleDevices
from accelci.errors import MachineError, UsageError
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.results.state import state_folder
from accelci.scheduler.resources import device_name, static_slice_name
from accelci.scheduler.shapes import Reach
from accelci.vendors.requirements import requirements_of, unmet_by_device
from accelci.vendors.slices import spec_for
from accelci.vendors.topology import REFUSED, Topology

_CARDLESS_PODS = 4
_MOST_SLICES = 16


@dataclass
class _OneNode(Topology):
    """A lease is one pod, so it is no wider than a node."""

    most: int

    def granted(self, width: int) -> int:
        return width if width <= self.most else REFUSED


def _chip_of(runner: Runner) -> ChipSpec | None:
    """Only HAMi's resources name a model."""
    spec = spec_for((runner.resource or "").rpartition("/")[2], runner.hami_config)
    return spec if spec and spec.resource_name == runner.resource else None


class KubernetesProvider(Provider):
    """Owns the pods of one runner. The cluster chooses their cards, watches their health, and shares them out."""

    def __init__(self, run: RunContext, cell: Cell) -> None:
        """`cell` is the runner's first. Raises UsageError."""
        self._run, self.name = run, f"the cluster of {cell.name}"
        untrusted = run.options.untrusted
        shared = Shared(
            settings=without_logins(load_host_settings()) if untrusted else load_host_settings(),
            untrusted=untrusted,
            run_folders=[*run.run_folders, state_folder()],
        )
        self._backend = KubernetesBackend(cell.info.runner, cell.runner, run.tags.run, shared)

    def prepare(self, cell: Cell, task: Task) -> ClusterTarget:
        runner, chip = cell.runner, _chip_of(cell.runner)
        self._run.post(HostSurveyed(host=self.name, cores=_CARDLESS_PODS))
        self._backend.connect()
        counts = [node.cards for node in self._backend.nodes]
        slots = runner.devices if isinstance(runner.devices, int) else None
        width = runner.width or slots or counts[0]
        total = max(width, min(sum(counts) or REFUSED, width * runner.max_pods)) if runner.resource else width
        model = chip.chip_name if chip else "" if runner.resource else "cpu"
        card = Device(id=0, logical_id=0, model=model, memory_total_mb=chip.memory_capacity_mb if chip else None)
        self._check_requirements(cell, card)
        slices = self._slices_per_chip(cell, chip)
        names = [device_name(runner.vendor, n) for n in range(total)]
        singles = [static_slice_name(name, n) for name in names for n in range(slices)]
        if cell.suite.caches and not runner.cache_volume:
            self._run.post(Noticed("warning", Why.NO_CACHE_VOLUME(cell=cell.name)))
        launcher = self._backend.prepare(cell.info.suite, cell.suite, task)
        return ClusterTarget(
            cell=cell,
            host=self.name,
            eligible=EligibleDevices(
                devices={n: replace(card, id=n, logical_id=n) for n in range(total)},
                reach=Reach(devices=names, singles=singles if slices > 1 else None, topology=_OneNode(width)),
            ),
            python=launcher.python,
            tree=launcher.tree,
            versions={"model": model} if model else {},
            queued=True,
            widest_node=counts[0] if counts and runner.resource else None,
            launcher=launcher,
        )

    def _slices_per_chip(self, cell: Cell, chip: ChipSpec | None) -> int:
        try:
            template = chip.template_for(cell.suite.memory) if chip and cell.suite.memory else None
        except UsageError as too_much:
            raise MachineError(Why.HOST_UNFIT(host=self.name, lack=too_much)) from None
        return sum(chip.fits([template] * n) for n in range(1, _MOST_SLICES + 1)) if chip and template else 1

    def _check_requirements(self, cell: Cell, card: Device) -> None:
        """The toolkit is checked where the tests run."""
        for requires in requirements_of(cell.runner, cell.suite):
            if card.model and (why := unmet_by_device(requires, card)):
                lack = why.replace("device 0", cell.runner.resource or "a slot")
                raise MachineError(Why.HOST_UNFIT(host=self.name, lack=lack))
            for key in ("driver",) if card.model else ("driver", "model", "memory"):
                if getattr(requires, key):
                    self._run.post(Noticed("warning", Why.IN_CELL(Why.REQUIREMENT_UNCHECKED(key=key), cell=cell.name)))

    def acquire(self, request: AcquireLease, stop: threading.Event) -> PodLease:
        return PodLease.start(self._run, request, stop)

    def close(self) -> None:
        self._backend.close()
