"""A cluster's part in a run. To the scheduler it is one host, whose devices only count how much to ask for at once."""

import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from accelci.backends.base import Task
from accelci.backends.kubernetes.backend import KubernetesBackend
from accelci.backends.kubernetes.launcher import PodLauncher
from accelci.backends.network import without_logins
from accelci.backends.shared import Shared
from accelci.config.host import load_host_settings
from accelci.config.settings import Runner
from accelci.dispatch.berths import Berth
from accelci.dispatch.context import RunContext
from accelci.dispatch.health.monitor import CardWatch
from accelci.dispatch.keeper import Keeper, Sighting
from accelci.dispatch.phrases import PASSED_OVER, UNCHECKED
from accelci.dispatch.providers.devices import Allotment, Unfit
from accelci.errors import UsageError
from accelci.hosts.locks import Hold
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.results.folder import REPORTS
from accelci.results.state import state_folder
from accelci.scheduler.resources import device_name, slice_name
from accelci.scheduler.shapes import Claim, HostView, Reach
from accelci.vendors import VENDORS
from accelci.vendors.base import Vendor
from accelci.vendors.requirements import requirements_of, unmet_by_device
from accelci.vendors.slices import ChipSpec, spec_for
from accelci.vendors.topology import REFUSED, Topology

_CARDLESS_PODS = 4
_MOST_SLICES = 16


class _Place(Hold):
    """The cluster grants the cards, so there is nothing to hold. The ports matter only on the node's own network."""

    def __init__(self) -> None:
        first = 20000 + 64 * secrets.randbelow(80)
        self.ports = range(first, first + 64)

    @property
    def alive(self) -> bool:
        return True


class _NoLocks(Keeper):
    def __init__(self) -> None:
        pass

    def lease(self, tag: str, resources: Collection[str], cell: str, *, extends: str | None = None) -> Hold:
        return _Place()

    def admits(self, tag: str, watch: CardWatch, names: Sequence[str], *, static: bool) -> bool:
        return True

    def give_back(self, tag: str, hold: Hold, resources: frozenset[str], survivors: str | None) -> None:
        pass

    def check_host(self) -> None:
        pass


class _NoTool(CardWatch):
    """Health is the device plugin's to watch."""

    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor

    def latest(self, device: Device) -> Device:
        return device

    def read(self, since: float) -> None:
        pass

    def sickness(self, device: int) -> None:
        pass


@dataclass
class _OneNode(Topology):
    most: int
    listing: int  # the widest pod that is worth waiting for, only to list tests

    def granted(self, width: int) -> int:
        return width if width <= self.most else REFUSED


@dataclass(frozen=True)
class _PodReach(Reach):
    topology: _OneNode = field(kw_only=True)

    def widest(self, without: Collection[str] = ()) -> int:
        return self.topology.listing


@dataclass(kw_only=True)
class ClusterBerth(Berth):
    launcher: PodLauncher
    limits: _OneNode
    largest_node: int | None

    def _pointers(self, names: Sequence[str]) -> dict[str, str]:
        return {}  # the device plugin sets them


def _chip_of(runner: Runner) -> ChipSpec | None:
    """Only HAMi's resources name a model."""
    spec = spec_for((runner.resource or "").rpartition("/")[2], runner.hami_config)
    return spec if spec and spec.resource_name == runner.resource else None


def _slices_per_chip(cell: Cell, chip: ChipSpec | None) -> int:
    try:
        template = chip.template_for(cell.suite.memory) if chip and cell.suite.memory else None
    except UsageError as too_much:
        raise Unfit(str(too_much)) from None
    return sum(chip.fits([template] * n) for n in range(1, _MOST_SLICES + 1)) if chip and template else 1


class ClusterStation:
    """That of one runner."""

    def __init__(self, run: RunContext, name: str, cell: Cell, on_sight: Callable[[str, Sighting], None]) -> None:
        """Raises UsageError."""
        self.name, self._run = name, run
        untrusted = run.options.untrusted
        shared = Shared(
            settings=without_logins(load_host_settings()) if untrusted else load_host_settings(),
            untrusted=untrusted,
            run_folders=[run.recording.folder.path.resolve(), REPORTS.resolve(), state_folder()],
        )
        self._backend = KubernetesBackend(cell.info.runner, cell.runner, run.tags.run, shared)
        run.scheduler.add_host(name, _CARDLESS_PODS)
        run.post(on_sight, name, Sighting(HostView(), {}))

    def berth(self, cell: Cell, task: Task) -> Berth:
        runner, chip = cell.runner, _chip_of(cell.runner)
        self._backend.connect()
        counts = [node.cards for node in self._backend.nodes]
        slots = runner.devices if isinstance(runner.devices, int) else None
        width = runner.width or slots or counts[0]
        largest = counts[0] if counts and runner.resource else None
        total = max(width, min(sum(counts) or REFUSED, width * runner.max_pods)) if runner.resource else width
        model = chip.chip_name if chip else "" if runner.resource else "cpu"
        card = Device(id=0, logical_id=0, model=model, memory_total_mb=chip.memory_capacity_mb if chip else None)
        self._check_requirements(cell, card)
        slices = _slices_per_chip(cell, chip)
        names = [device_name(runner.vendor, n) for n in range(total)]
        singles = [slice_name(name, (0, 0, 0), (0, 0, 0), n) for name in names for n in range(slices)]
        limits = _OneNode(most=width, listing=min(width, largest or width))
        if cell.suite.caches and not runner.cache_volume:
            self._warn(f"{cell.name} keeps no caches between runs, since its runner has no `cache_volume`")
        return ClusterBerth(
            cell=cell,
            keeper=_NoLocks(),
            watch=_NoTool(VENDORS[runner.vendor]),
            launcher=self._backend.prepare(cell.info.suite, cell.suite, task),
            allotment=Allotment(
                devices={n: replace(card, id=n, logical_id=n) for n in range(total)},
                slices={},
                reach=_PodReach(devices=names, singles=singles if slices > 1 else None, topology=limits),
                warning=None,
            ),
            versions={"model": model} if model else {},
            limits=limits,
            largest_node=largest,
        )

    def _check_requirements(self, cell: Cell, card: Device) -> None:
        """The toolkit is checked where the tests run."""
        for requires in requirements_of(cell.runner, cell.suite):
            if card.model and (why := unmet_by_device(requires, card)):
                raise Unfit(f"{self.name}{PASSED_OVER}{why.replace('device 0', cell.runner.resource or 'a slot')}")
            for key in ("driver",) if card.model else ("driver", "model", "memory"):
                if getattr(requires, key):
                    self._warn(f"{cell.name}: the required {key} {UNCHECKED}. Use a `node_selector`")

    def _warn(self, text: str) -> None:
        self._run.post(self._run.say_once, "warning", text)

    def claim(self, claims: Iterable[Claim]) -> None:
        """Between runs, the cluster's scheduler decides."""

    def close(self) -> None:
        self._backend.close()
