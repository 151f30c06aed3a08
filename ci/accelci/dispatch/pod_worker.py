"""A worker on a cluster. Its lease begins when its pod runs, and it must hand on the files that other pods need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from accelci import events
from accelci.backends.base import Launch, Wait
from accelci.backends.kubernetes.channel import PodChannel
from accelci.backends.kubernetes.files import PodFiles
from accelci.backends.kubernetes.grants import card_ids
from accelci.backends.kubernetes.manifest import OURS
from accelci.backends.kubernetes.pods import OUT_OF_MEMORY
from accelci.backends.source import tops_of
from accelci.dispatch.cluster import ClusterBerth
from accelci.dispatch.recorder import WorkerRecorder
from accelci.dispatch.worker import Departure, WorkerThread
from accelci.errors import MachineError, Unplaceable
from accelci.hosts.locks import Hold
from accelci.model import Attempt
from accelci.protocol.client import AgentClient, Stopped
from accelci.scheduler.resources import device_name
from accelci.scheduler.shapes import TESTS, Worker
from accelci.suites.base import Order
from accelci.suites.context import LeaseContext
from accelci.vendors.base import ContainerAccess
from accelci.vendors.slices import hami_requests

_LISTING_SECONDS = 30.0  # after these, tests are listed on fewer cards than the widest lease


@dataclass(kw_only=True)
class _SavingRecorder(WorkerRecorder):
    """A result counts only once its files are safe. If the pod is lost before that, the test runs again."""

    save: Callable[[], None]

    def finished(self, test: str, attempt: Attempt, output: bytes = b"", *, again: bool = False) -> None:
        if not again:
            self.save()
        super().finished(test, attempt, output, again=again)


@dataclass(kw_only=True, eq=False)
class PodWorker(WorkerThread):
    berth: ClusterBerth

    def __post_init__(self) -> None:
        super().__post_init__()
        self.recorder = _SavingRecorder(
            run=self.run,
            listener=self.supervisor,
            berth=self.berth,
            worker=self.worker,
            devices=self.devices,
            save=self._save,
        )
        self.worker.pending = True
        self._own_job, self.job = self.job, lambda _, context: self._in_pod(context)
        self._place, self._suite = self.berth.launcher, self.berth.cell.suite
        self._may_narrow = self.worker.shape.job == "collection" and self.worker.shape.width > 1
        self._pod: PodChannel | None = None
        self._awaited = False  # whether other tests wait for those of this order
        self._artifacts: dict[str, list[int]] = {}

    def _work(self, tag: str, hold: Hold) -> Departure:
        try:
            return super()._work(tag, hold)
        except MachineError as trouble:
            if isinstance(trouble, Unplaceable) and self._may_narrow:
                self.berth.limits.listing = self.worker.shape.width // 2
                self.recorder.notice("info", f"{self.berth.cell.name}: {trouble}")
                raise Stopped from None
            if not self._pod or self._pod.fate != OUT_OF_MEMORY or not self.recorder.running:
                raise
        # Under cgroup v2, all of a container's processes go together.
        self.recorder.release_held()
        killed = self._cut_short(f"it {OUT_OF_MEMORY}, with its whole pod")
        return Departure(cut_short=[(test, replace(attempt, outcome="error")) for test, attempt in killed])

    def _start(self, tag: str, hold: Hold) -> AgentClient:
        berth, runner, width = self.berth, self.berth.cell.runner, len(self.worker.devices)
        if berth.largest_node and width > berth.largest_node:
            raise Unplaceable(f"no node has {width} of {runner.resource}: the largest has {berth.largest_node}")
        limits = (
            hami_requests(runner.resource, width, self._suite.memory, runner.hami_config) if runner.resource else {}
        )
        wait = Wait(pause=self._pause, tell=self._tell, for_node=_LISTING_SECONDS if self._may_narrow else None)
        launch = Launch(tag=tag, access=ContainerAccess(), env={}, remember=lambda _: None, limits=limits, wait=wait)
        pod = self._channel = self._pod = self._place.start(launch)
        agent = self._agent = AgentClient(pod, self.stop)
        if runner.resource and width:
            count = pod.granted(runner.resource) or width
            self.shown = [device_name(runner.vendor, n) for n in range(count)]
            self.devices = [replace(self.devices[0], id=n) for n in card_ids(agent, runner.vendor, count)]
        self.recorder.host, self.recorder.devices = pod.node, self.devices
        berth.versions |= {"image": pod.image} if pod.image else {}
        if ids := tuple(device.id for device in self.devices):
            found = events.DevicesFound(runner=berth.cell.info.runner, host=pod.node, vendor=runner.vendor, devices=ids)
            self.run.post(self.run.emit, found)
        self.run.post(self.supervisor.on_granted, self.worker)
        self._files = PodFiles(agent, runner.python)
        self._place.copy_files_in(self._files)
        return agent

    def _pause(self, seconds: float) -> None:
        if self.stop.wait(seconds) or self.worker.first is None:  # a warm pod has taken its test
            raise Stopped

    def _tell(self, why: str) -> None:
        cell = self.berth.cell
        seconds = min(_LISTING_SECONDS, cell.runner.busy_timeout) if self._may_narrow else cell.runner.busy_timeout
        pod = f"a pod with {self.worker.shape.width} device(s)"
        self.recorder.notice("info", f"{cell.name}: {pod} waits, for up to {seconds:g} s: {why}")

    def _in_pod(self, context: LeaseContext) -> None:
        context = self.recorder.context = replace(context, env=self._with_the_pods_cards(context))
        job = self.worker.shape.job
        if job == TESTS:
            self._artifacts = self._matching_artifacts()
        elif job == "artifacts":
            self._files.add([self._place.outputs] if self._place.outputs.path.stat().st_size else [])
        if builds := job in ("build", "artifacts"):
            self._mark()
        self._own_job(self, context)
        if builds:
            self._place.layers.append(self._files.changes())
        self._save()

    def _with_the_pods_cards(self, context: LeaseContext) -> dict[str, str]:
        """As elsewhere, a card that the workflow names gives way to the lease."""
        vendors, own = self.berth.vendor.environment([], sees_host=False), context.agent.environ
        env = {name: value for name, value in context.env.items() if name not in vendors}
        env |= {name: own[name] for name in vendors if name in own}
        if self.berth.cell.runner.resource:
            env["ACCELCI_DEVICES"] = ",".join(str(device.id) for device in self.devices[: context.width])
        return env

    def _become(self, worker: Worker) -> None:
        self._artifacts = self._matching_artifacts()
        super()._become(worker)

    def narrowed(self, context: LeaseContext, width: int) -> LeaseContext:
        fewer = super().narrowed(context, width)
        if fewer is context:
            return context
        return replace(fewer, env={**fewer.env, **self._with_the_pods_cards(fewer)})

    def next_order(self) -> Order | None:
        order = super().next_order()
        self._awaited = False
        if order and self._agent and not self._agent.busy:
            # Files must not change under a running server, so its set-up takes those that later tests need.
            if not self.serving and (order.sets_up or any(test.after or test.requires for test in order.tests)):
                self._files.add(self._place.layers)
            if order.awaited:
                self._awaited = True
                self._mark()
        return order

    def _mark(self) -> None:
        self._files.mark([*tops_of(self._suite.source, self._suite.root), OURS, *self._place.caches])

    def _matching_artifacts(self) -> dict[str, list[int]]:
        return self._files.matching(self._suite.root, self._suite.artifacts) if self._suite.artifacts else {}

    def _save(self) -> None:
        if self.worker.shape.job != TESTS:
            return
        if self._awaited:
            self._place.layers.append(self._files.changes())
        before, self._artifacts = self._artifacts, self._matching_artifacts()
        if written := {name: stamp[0] for name, stamp in self._artifacts.items() if stamp != before.get(name)}:
            with self._place.collecting:
                self._files.collect(self._suite.root, written, self._place.outputs)
