"""Getting a cluster ready for a suite: its nodes and their cards, the environment, the source and the caches."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from accelci.backends import folder_cache, network
from accelci.backends import source as source_tree
from accelci.backends.base import BackendContext, Task, WorkspaceSpec, digest_of, placed
from accelci.backends.environments.builder import FolderStore, Record, obtain, set_up
from accelci.backends.environments.recipe import Recipe
from accelci.backends.kubernetes.api import Api, Object, Refused, patiently
from accelci.backends.kubernetes.launcher import BUNDLE, CACHE, VENV, Layer, PodFiles, PodLauncher, layer_of
from accelci.backends.kubernetes.manifest import (
    HOSTNAME,
    KEPT,
    OURS,
    merged,
    mounts_at,
    only_on,
    runners_pod,
    suites_pod,
    with_driver,
    with_room_for_driver,
    workers_pod,
)
from accelci.backends.kubernetes.owner import StartGuard
from accelci.backends.kubernetes.pods import Pods
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.protocol.client import AgentClient
from accelci.vendors import VENDORS
from accelci.vendors.requirements import hami_requests, mlus_in

_ARCHITECTURE = "kubernetes.io/arch"
# The nodes of whole cards, and the variable that instructs the vendor's container runtime.
_SIGNS = {
    "ascend": (r"davinci([0-9]{1,2})", "ASCEND_VISIBLE_DEVICES"),
    "mlu": (r"cambricon_dev([0-9]+)", "CAMBRICON_VISIBLE_DEVICES"),
    "nvidia": (None, "NVIDIA_VISIBLE_DEVICES"),  # a node's number is not nvidia-smi's index
}
_LIST_NODES = "cd /dev; echo *"
_COPY = OURS / "copy"  # all of it is the user's, as the top of a volume is not
_ARCHIVE = "layer.tar.gz"
_NOT_KEPT = ("/tmp", "/var/tmp", "/run", "/var/log", "/var/cache/apt", "~/.cache/pip", "~/.cache/uv")
_NODES_OWN = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


@dataclass(frozen=True)
class Node:
    name: str
    cards: int  # or cores, where there is no resource
    architecture: str | None
    hostname: str  # its label, which may differ from its name
    mlu_units: int | None = None  # the memory of one MLU under HAMi


def nodes_for(api: Api, pod: Object, runner: Runner, pause: Callable[[float], None] = time.sleep) -> list[Node]:
    """Those that have any, the largest first. One that is down or cordoned counts, as a sick card does on a host."""
    selector = ",".join(f"{label}={value}" for label, value in pod["spec"].get("nodeSelector", {}).items())
    found = patiently(partial(api.call, "GET", "/api/v1/nodes", labelSelector=selector, resourceVersion="0"), pause)
    nodes = [_node(node, runner) for node in found["items"]]
    return sorted((node for node in nodes if node.cards), key=lambda node: (-node.cards, node.name))


def _node(node: Object, runner: Runner) -> Node:
    mlus = mlus_in(node["status"].get("capacity", {}), runner.resource, runner.hami_config)
    cards, units = mlus or (_count(node, runner.resource), None)
    name, labels = node["metadata"]["name"], node["metadata"].get("labels", {})
    return Node(name, cards, labels.get(_ARCHITECTURE), labels.get(HOSTNAME, name[:63].rstrip(".-")), units)


def _near(pod: Object, nodes: list[Node]) -> Object:
    """What a pod without cards builds must run on the nodes with cards. Those also have the image and its runtime."""
    if not nodes:
        return pod
    named = {"key": HOSTNAME, "operator": "In", "values": [node.hostname for node in nodes]}
    preferred = [{"weight": 100, "preference": {"matchExpressions": [named]}}]
    spec = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        "nodeSelector": {_ARCHITECTURE: nodes[0].architecture} if nodes[0].architecture else {},
    }
    return merged(pod, {"spec": spec})


def _count(node: Object, resource: str | None) -> int:
    amount = str(node["status"].get("capacity", {}).get(resource or "cpu", ""))
    # HAMi advertises each chip once for every slice that it could hold, and lists the chips themselves here.
    chips = node["metadata"].get("annotations", {}).get(f"hami.io/node-register-{(resource or '').rpartition('/')[2]}")
    with contextlib.suppress(ValueError, TypeError):
        return len(json.loads(chips))
    return int(amount) if amount.isdigit() else int(bool(amount))


def card_ids(agent: AgentClient, vendor: str, count: int) -> list[int]:
    """Physical ids. None at all, unless they are as many as were granted."""
    node, variable = _SIGNS.get(vendor, (None, ""))
    found: set[int] = set()
    if node:
        agent.spawn(["/bin/sh", "-c", _LIST_NODES], cwd="/", env={})
        names = agent.await_exit()[0].output.decode(errors="replace").split()
        found = {int(match[1]) for name in names if (match := re.fullmatch(node, name))}
    if len(found) != count and re.fullmatch(r"[0-9]{1,6}(,[0-9]{1,6})*", agent.environ.get(variable, "")):
        found = set(map(int, agent.environ[variable].split(",")))
    return sorted(found) if len(found) == count else []


def _copy_driver(launcher: PodLauncher, paths: list[str], limits: Mapping[str, str], task: Task) -> Layer:
    """From a pod that holds a card only for that long."""
    with launcher.builder(task, "copy the driver's files", limits) as (builder, _):
        return PodFiles(builder.agent, builder.python).copy_of(paths)


def _make_layer(plain: PodLauncher, task: Task, folder: Path, recipe: Recipe) -> Record:
    """An environment for pods is a layer: all that its set-up changed in the image."""
    with plain.builder(task) as (builder, _):
        files = PodFiles(builder.agent, builder.python)
        files.add([*plain.driver, *plain.layers])
        files.call("make_caches", dict.fromkeys(map(str, [CACHE, *(placed(_COPY, top) for top in recipe.tops)])))
        files.mark(["/", OURS], but=[KEPT, CACHE, *_NOT_KEPT, *_NODES_OWN])
        copied = {placed(_COPY, target): origin for target, origin in recipe.files.items()}
        files.add([layer_of(copied, placed(_COPY, recipe.suite.source))])
        builder.ask("layer", VENV)
        builder.enter(VENV)
        record = set_up(builder, recipe, _COPY, task)
        builder.ask("note_set_up")
        # An editable install now leads to the pod's own source, and so to the commit under test.
        files.call("turn_into_links", _COPY, {str(placed(_COPY, top)): top for top in recipe.tops})
        files.changes(into=folder / _ARCHIVE)
    return record


class KubernetesBackend:
    """Owns one runner's connection to its cluster, and what it knows of the nodes."""

    def __init__(
        self, name: str, runner: Runner, run_tag: str, context: BackendContext, start_guard: StartGuard
    ) -> None:
        """Raises UsageError where the runner's words about the pod are wrong."""
        self._runner, self._context, self._start_guard = runner, context, start_guard
        self._pod = runners_pod(name, runner, run_tag)
        self._lock = threading.Lock()
        self._pods: Pods | None = None
        self._failed: tuple[float, MachineError] | None = None  # when the last try to connect did, and how
        self.nodes: list[Node] = []  # none where they cannot be listed, or where the cluster adds them on demand

    def connect(self, task: Task) -> Pods:
        """Cells that wait for one try share its failure, or each would wait as long again."""
        runner, asked = self._runner, time.monotonic()
        with self._lock:
            if self._pods is None:
                task.pause(0)
                if self._failed and self._failed[0] > asked:
                    raise self._failed[1]
                try:
                    api = Api(runner.namespace)
                    self.nodes = self._survey(api, task)
                except MachineError as error:
                    self._failed = time.monotonic(), error
                    raise
                self._pods = Pods(api, self._pod, runner.max_pods, runner.busy_timeout, self._start_guard)
            return self._pods

    def _survey(self, api: Api, task: Task) -> list[Node]:
        runner = self._runner
        stated, key = runner.width or runner.devices, "width" if runner.resource else "devices"
        try:
            nodes = nodes_for(api, self._pod, runner, task.pause)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            if not stated:
                raise MachineError(f"{refusal} Or set the runner's `{key}`.") from None
            return []
        if not nodes and not stated:
            which = "that matches the runner's `node_selector`" if runner.node_selector else "of the cluster"
            hint = f"If nodes are added on demand, set the runner's `{key}`."
            raise MachineError(f"no node {which} offers {runner.resource or 'a core'}. {hint}")
        return nodes

    def prepare(self, name: str, suite: Suite, task: Task, spec: WorkspaceSpec) -> PodLauncher:
        runner, context, pods = self._runner, self._context, self.connect(task)
        tops = source_tree.tops_of(suite.source, suite.root)
        manifest = suites_pod(_near(self._pod, self.nodes), tops, runner.cache_volume, context.key(suite.source))
        launcher = PodLauncher(
            pods=pods,
            manifest=manifest,
            cardless_manifest=manifest,
            runner=runner,
            host_settings=context.settings,
            written=runner.env | suite.env,
            python=runner.python,
            tree=task.new_tag(),
            caches=self._caches(suite, spec),
        )
        for secret in network.secrets_of(context.settings, launcher.written):
            task.hide(secret)
        self._provide_driver(launcher, suite, task)
        if context.settings.ca_bundle:
            launcher.layers.append(layer_of({BUNDLE: context.settings.ca_bundle.resolve()}, BUNDLE))
        if suite.requirements or suite.setup or suite.build:
            launcher.layers.append(self._environment(name, suite, launcher, task))
            launcher.python = str(VENV / "bin/python")
        for top in tops:
            source = context.once(
                ("pods' source", top, suite.root, bool(suite.build)), task, partial(self._pack, top, suite)
            )
            launcher.layers.append(source)
        return launcher

    def _provide_driver(self, launcher: PodLauncher, suite: Suite, task: Task) -> None:
        """From the node. A pod without a card gets a copy where that is forbidden, or its node may have no driver."""
        runner, once, vendor = self._runner, self._context.once, VENDORS[self._runner.vendor]
        if not (folder := vendor.driver_folder) or not runner.resource or mounts_at(self._pod, folder):
            return
        plain, trial = launcher.manifest, workers_pod(with_driver(self._pod, folder), task.new_tag(), {}, {})
        if once(("pods may mount", id(self)), task, partial(launcher.pods.would_admit, trial, task.pause)):
            launcher.manifest = with_driver(plain, folder)
            if hostnames := [node.hostname for node in self.nodes]:
                launcher.cardless_manifest = only_on(launcher.manifest, hostnames, runner.resource)
                return
        paths = [path for path in vendor.container_access(()).mounts if Path(path).is_relative_to(folder)]
        limits = hami_requests(runner.resource, 1, suite.memory, runner.hami_config)
        launcher.driver = [once(("pods' driver", id(self)), task, partial(_copy_driver, launcher, paths, limits, task))]
        launcher.cardless_manifest = with_room_for_driver(plain, folder)

    def _pack(self, top: Path, suite: Suite) -> Layer:
        return layer_of(source_tree.for_suite(source_tree.files_of(top, self._context.run_folders), top, suite), top)

    def _caches(self, suite: Suite, spec: WorkspaceSpec) -> dict[str, Path | None]:
        runner, caches = self._runner, dict[str, Path | None]()
        for place in (CACHE, *source_tree.cache_targets(suite, Path("~"))):
            build = [spec.key] if suite.build and place.is_relative_to(suite.source) else []  # it may hold that
            kept = KEPT / digest_of(runner.image, runner.user, place, *build)
            caches[str(place)] = kept if runner.cache_volume else None
        return caches

    def _environment(self, name: str, suite: Suite, launcher: PodLauncher, task: Task) -> Layer:
        """With only a `build`, it is an empty one, for that to install into."""
        runner = self._runner

        def identify() -> object:
            with launcher.builder(task) as (builder, channel):
                return [channel.image, builder.ask("identify")]

        base = [self._context.once(("pods' image", id(self)), task, identify), runner.user, runner.mounts, runner.pod]
        store = FolderStore(partial(_make_layer, launcher, task), task, ", for pods")
        with folder_cache.writing():
            folder = Path(obtain(Recipe(name, suite, runner, base, self._context), store, task))
        kept = KEPT / "environments" / f"{folder.name}.tar.gz"
        return Layer(folder / _ARCHIVE, kept if runner.cache_volume else None)

    def close(self) -> None:
        if self._pods:
            self._pods.close()
