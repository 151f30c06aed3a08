"""A Kubernetes cluster. The scheduler sees it as one host, whose devices only count how much to ask for at once."""

import contextlib
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from accelci.backends.base import BackendContext, Launch, Task, Wait
from accelci.backends.kubernetes.backend import KubernetesBackend, card_ids
from accelci.backends.kubernetes.gangs import PodGang
from accelci.backends.kubernetes.launcher import CONFIG_HOME, PodChannel, PodFiles, PodLauncher
from accelci.backends.kubernetes.manifest import OURS
from accelci.backends.kubernetes.pods import OUT_OF_MEMORY
from accelci.backends.source import tops_of
from accelci.causes import Why
from accelci.cleanup.exit_guard import ExitGuard
from accelci.config.hami import ChipSpec
from accelci.config.settings import Runner, Suite
from accelci.dispatch.jobs import Build, DeliverArtifacts, FetchArtifacts, ListAsWider, ListTests, Step
from accelci.dispatch.messages import AcquireLease, HostSurveyed, NodePlace, Noticed, Reported
from accelci.dispatch.providers.base import Lease, Provider, RunContext
from accelci.dispatch.targets import EligibleDevices, Target
from accelci.errors import MachineError, Unplaceable, UsageError
from accelci.events import DevicesFound
from accelci.hosts.locks import ports_of, random_port_block
from accelci.model import Device
from accelci.plan.cells import Cell
from accelci.protocol.client import AgentClient, Entry, Stopped
from accelci.scheduler.resources import device_name, static_slice_name
from accelci.scheduler.shapes import Reach
from accelci.suites.base import LeaseContext, Order, Recorder
from accelci.vendors.requirements import hami_requests, most_per_pod, requirements_of, spec_for, unmet_by_device
from accelci.vendors.topology import REFUSED, Topology

_CARDLESS_PODS = 4
_MOST_SLICES = 16


@dataclass(frozen=True, kw_only=True)
class ClusterTarget(Target):
    """With what its leases need."""

    launcher: PodLauncher
    mlu_units: int | None = None  # the memory of one MLU under HAMi
    node_cards: Sequence[int] = ()  # of each node, where those are known
    gangs: dict[int, PodGang] = field(default_factory=dict)  # by number, while nodes have yet to ask for their pods

    def open_node(self, launch: Launch, node: NodePlace, width: int) -> PodChannel:
        """The first node waits for the pods of all."""
        if node.rank == 0:
            self.gangs[node.gang] = self.launcher.start_gang(launch, node.count, apart=self._has_machines(node, width))
        gang = self.gangs[node.gang] if node.rank + 1 < node.count else self.gangs.pop(node.gang)
        return self.launcher.open_node(gang, node.rank, launch.wait)

    def _has_machines(self, node: NodePlace, width: int) -> bool:
        """Whether the cluster has one for each node. Raises Unplaceable where it could not hold them in any way."""
        runner = self.cell.runner
        width = width if runner.resource else 0
        fitting = [cards for cards in self.node_cards if cards >= width]
        if not self.node_cards or len(fitting) >= node.count:
            return True
        wanted = f"{node.count} pods" + (f" with {width} of {runner.resource}" if width else "")
        if self.launcher.manifest["spec"].get("hostNetwork"):
            raise Unplaceable(f"with `hostNetwork`, {wanted} need a machine each, and the cluster has {len(fitting)}")
        if width and (most := sum(cards // width for cards in fitting)) < node.count:
            raise Unplaceable(f"the cluster has no room for {wanted}: its nodes hold {most}. Lower `devices`")
        return False


def _locks_in(resources: Collection[str]) -> list[str]:
    return [name.removeprefix("lock:") for name in resources if name.startswith("lock:")]


class PodLease(Lease):
    """Owns one pod, and the one agent that runs in it for as long as the pod does."""

    def __init__(self, target: ClusterTarget, names: Sequence[str], pod: PodChannel, agent: AgentClient) -> None:
        ports = ports_of(random_port_block())  # they matter only on the node's own network
        super().__init__(target, target.launcher, names, ports)
        runner, self._pod, self._agent = target.cell.runner, pod, agent
        self.node, self.versions = pod.node, {**target.versions, **({"image": pod.image} if pod.image else {})}
        if runner.resource and names:
            count = pod.granted(runner.resource) or len(names)
            self.names = [device_name(runner.vendor, n) for n in range(count)]
            self.devices = [replace(self.devices[0], id=n) for n in card_ids(agent, runner.vendor, count)]
        self._for_git: dict[str, str] = {}
        self._files, self._driver = PodFiles(agent, runner.python), target.launcher.driver
        self._transfer = self.files = PodFileTransfer(target.launcher, target.cell.suite, self._files)

    @classmethod
    def start(cls, run: RunContext, request: AcquireLease, stop: threading.Event) -> "PodLease":
        """Waits until the cluster runs the pod."""
        target, width = request.target, len(request.devices)
        assert isinstance(target, ClusterTarget)
        cell, runner = target.cell, target.cell.runner
        if target.widest_node and width > target.widest_node:
            raise Unplaceable(f"no node has {width} of {runner.resource}: the largest has {target.widest_node}")

        def pause(seconds: float) -> None:
            if stop.wait(seconds):
                raise Stopped

        def tell(why: str) -> None:
            seconds = min(request.patience or runner.busy_timeout, runner.busy_timeout)
            what = f"a gang of {request.node.count} pods" if request.node else "a pod"
            text = f"{cell.name}: {what} with {width} device(s) waits, for up to {seconds:g} s: {why}"
            run.post(Noticed("info", text))

        memory = None if request.node else cell.suite.memory  # collective libraries need whole cards
        wanted = width, memory, runner.hami_config, target.mlu_units
        limits = hami_requests(runner.resource, *wanted) if runner.resource else {}
        wait = Wait(pause=pause, tell=tell, for_node=request.patience, for_controller=request.for_controller)
        launch = Launch(tag=run.tags.new(), limits=limits, locks=_locks_in(request.resources), wait=wait)
        with contextlib.ExitStack() as unless_started:
            pod = target.open_node(launch, request.node, width) if request.node else target.launcher.start(launch)
            unless_started.callback(pod.close)
            lease = cls(target, request.devices, pod, AgentClient(pod, stop))
            unless_started.pop_all()
        if ids := tuple(device.id for device in lease.devices):
            run.post(Reported(DevicesFound(runner=cell.info.runner, host=pod.node, vendor=runner.vendor, devices=ids)))
        return lease

    def start_agent(self, stop: threading.Event, shown: Sequence[str] = ()) -> AgentClient:
        if not self.names:
            self._files.add(self._driver)
        self._for_git = self._transfer.copy_in(self._agent.environ | self._user_variables())
        return self._agent

    def bare_context(self, agent: AgentClient, record: Recorder) -> LeaseContext:
        bare = super().bare_context(agent, record)
        return replace(bare, env={**bare.env, **self._for_git})

    def point_at_cards(self, env: dict[str, str], agent: AgentClient, names: Sequence[str]) -> dict[str, str]:
        """The device plugin has set them for the pod."""
        vendors = self.vendor.environment([], sees_host=False)
        env = {name: value for name, value in env.items() if name not in vendors}
        env |= {name: agent.environ[name] for name in vendors if name in agent.environ}
        if self.target.cell.runner.resource:
            env["ACCELCI_DEVICES"] = ",".join(str(device.id) for device in self.devices[: len(names)])
        return env

    def extend(self, names: Sequence[str], resources: Collection[str], stop: threading.Event) -> bool:
        return self._pod.take_locks(_locks_in(resources)) and super().extend(names, resources, stop)

    def killed_by_tests(self) -> str | None:
        """Under cgroup v2, all of a container's processes are killed together."""
        return f"it {OUT_OF_MEMORY}, with its whole pod" if self._pod.fate == OUT_OF_MEMORY else None

    def release(self) -> None:
        self._pod.close()


class PodFileTransfer:
    """Owns what one pod has of its cell's files. Adds what the pod writes to the layers that later pods get."""

    def __init__(self, launcher: PodLauncher, suite: Suite, files: PodFiles) -> None:
        self._launcher, self._suite, self._files = launcher, suite, files
        self._awaited = False  # whether other tests wait for those of this order
        self._artifacts: dict[str, Entry] = {}

    def copy_in(self, env: dict[str, str]) -> dict[str, str]:
        """Returns the variables that tests with `env` need besides."""
        launcher, tops = self._launcher, tops_of(self._suite.source, self._suite.root)
        self._files.add(launcher.layers)
        return self._files.prepare(launcher.caches, tops, env | launcher.environment(env))

    def before_step(self, step: Step[object]) -> None:
        outputs = self._launcher.outputs
        if isinstance(step, FetchArtifacts) and outputs.path.stat().st_size:
            self._files.add([outputs])
        if isinstance(step, Build | DeliverArtifacts):
            self._mark()
        if isinstance(step, ListTests | ListAsWider):
            self.before_tests()

    def after_step(self, step: Step[object]) -> None:
        if isinstance(step, Build | DeliverArtifacts):
            self._launcher.layers.append(self._files.changes())
        if isinstance(step, ListTests | ListAsWider):
            self.save()

    def before_tests(self) -> None:
        self._artifacts = self._matching_artifacts()

    def before_order(self, order: Order | None) -> None:
        agent, self._awaited = self._files.agent, False
        if order and not agent.busy:
            # Files must not change under a running server, so its set-up takes those that later tests need.
            if not agent.keeping and (order.sets_up or any(test.after or test.requires for test in order.tests)):
                self._files.add(self._launcher.layers)
            if order.awaited:
                self._awaited = True
                self._mark()

    def save(self) -> None:
        launcher = self._launcher
        if self._awaited:
            launcher.layers.append(self._files.changes())
        before, self._artifacts = self._artifacts, self._matching_artifacts()
        if written := {name: entry for name, entry in self._artifacts.items() if entry != before.get(name)}:
            with launcher.collecting:
                self._files.collect(self._suite.root, written, launcher.outputs)

    def _mark(self) -> None:
        self._files.mark([*tops_of(self._suite.source, self._suite.root), OURS, *self._launcher.caches], [CONFIG_HOME])

    def _matching_artifacts(self) -> dict[str, Entry]:
        globs = self._suite.all_artifacts
        return self._files.matching(self._suite.root, globs) if globs else {}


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
        context = BackendContext(run.run_folders, run.options.fork)
        self._backend = KubernetesBackend(cell.info.runner, cell.runner, run.tags.run, context, ExitGuard)

    def prepare(self, cell: Cell, task: Task) -> ClusterTarget:
        runner, chip = cell.runner, _chip_of(cell.runner)
        self._run.post(HostSurveyed(host=self.name, cores=_CARDLESS_PODS))
        self._backend.connect(task)
        counts = [node.cards for node in self._backend.nodes]
        slots = runner.devices if isinstance(runner.devices, int) else None
        width = most_per_pod(runner.resource, runner.hami_config) or runner.width or slots or counts[0]
        total = max(width, min(sum(counts) or REFUSED, width * runner.max_pods)) if runner.resource else width
        model = chip.chip_name if chip else "" if runner.resource else "cpu"
        card = Device(id=0, logical_id=0, model=model, memory_total_mb=chip.memory_capacity_mb if chip else None)
        self._check_requirements(cell, card)
        slices = self._slices_per_chip(cell, chip)
        names = [device_name(runner.vendor, n) for n in range(total)]
        singles = [static_slice_name(name, n) for name in names for n in range(slices)]
        if cell.suite.caches and not runner.cache_volume:
            self._run.post(Noticed("warning", Why.NO_CACHE_VOLUME(cell=cell.name)))
        launcher = self._backend.prepare(cell.info.suite, cell.suite, task, self._run.plan.workspace_of(cell))
        return ClusterTarget(
            cell=cell,
            host=self.name,
            eligible=EligibleDevices(
                devices={n: replace(card, id=n, logical_id=n) for n in range(total)},
                reach=Reach(names, _OneNode(width), singles if slices > 1 else None, is_cluster=True),
            ),
            python=launcher.python,
            tree=launcher.tree,
            versions={"model": model} if model else {},
            queued=True,
            widest_node=counts[0] if counts and runner.resource else None,
            launcher=launcher,
            node_cards=counts,
            mlu_units=min((node.mlu_units for node in self._backend.nodes if node.mlu_units), default=None),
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
