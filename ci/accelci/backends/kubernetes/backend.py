"""Getting a cluster ready for a suite: the nodes, the environment, the source and the caches."""

import contextlib
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache, network
from accelci.backends import source as source_tree
from accelci.backends.base import Task
from accelci.backends.docker.caches import cache_targets
from accelci.backends.environments.recipe import Recipe
from accelci.backends.environments.steps import placed
from accelci.backends.environments.store import Draft, Record, obtain
from accelci.backends.kubernetes.api import Api, Refused
from accelci.backends.kubernetes.cards import Node, near, nodes_for
from accelci.backends.kubernetes.files import Layer, PodFiles, layer_of
from accelci.backends.kubernetes.launcher import BUNDLE, CACHE, VENV, PodLauncher
from accelci.backends.kubernetes.manifest import KEPT, OURS, runners_pod, suites_pod
from accelci.backends.kubernetes.pods import Pods
from accelci.backends.local_store import LocalStore
from accelci.backends.shared import Shared, digest_of
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError

_COPY = OURS / "copy"  # all of it is the user's, as the top of a volume is not
_NOT_KEPT = ("/tmp", "/var/tmp", "/run", "/var/log", "/var/cache/apt", "~/.cache/pip", "~/.cache/uv")
_NODES_OWN = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


def archive_of(name: str) -> Path:
    return Path(name).with_name("layer.tar.gz")


class LayerStore(LocalStore):
    """Keeps each environment for pods as a layer in the state folder: all that its set-up changed in the image."""

    def __init__(self, place: PodLauncher, task: Task) -> None:
        self._place, self.task = place, task

    @contextlib.contextmanager
    def draft(self, recipe: Recipe) -> Iterator[Draft]:
        folder = folder_cache.folder_of("environments") / f"{recipe.key}-{self.task.new_tag()}"
        name = str(folder / "venv")

        def keep(record: Record) -> str:
            # An editable install now leads to the pod's own source, and so to the commit under test.
            files.turn_into_links(_COPY, {str(placed(_COPY, top)): top for top in recipe.tops})
            files.changes(into=archive_of(name))
            (folder / folder_cache.RECORD).write_text(record.model_dump_json())
            return name

        try:
            folder_cache.claim(folder, f"{recipe.name} of {recipe.suite.source}, for pods")
            with self._place.builder(self.task) as (builder, _):
                files = PodFiles(builder.agent, builder.python)
                files.add(self._place.layers)
                files.make_caches(dict.fromkeys(map(str, [CACHE, *(placed(_COPY, top) for top in recipe.tops)])))
                files.mark(["/", OURS], but=[KEPT, CACHE, *_NOT_KEPT, *_NODES_OWN])
                copied = {placed(_COPY, target): origin for target, origin in recipe.files.items()}
                files.add([layer_of(copied, placed(_COPY, recipe.suite.source))])
                builder.ask("layer", VENV)
                builder.enter(VENV)
                yield Draft(builder=builder, copy=_COPY, keep=keep)
        except BaseException:
            remove_folder(str(folder))
            raise


class KubernetesBackend:
    """Owns one runner's connection to its cluster, and what it knows of the nodes."""

    def __init__(self, name: str, runner: Runner, run_tag: str, shared: Shared) -> None:
        """Raises UsageError where the runner's words about the pod are wrong."""
        self._runner, self._shared = runner, shared
        self._pod = runners_pod(name, runner, run_tag)
        self._lock = threading.Lock()
        self._pods: Pods | None = None
        self.nodes: list[Node] = []  # none where they cannot be listed, or where the cluster adds them on demand

    def connect(self) -> Pods:
        runner = self._runner
        with self._lock:
            if self._pods is None:
                api = Api(runner.namespace)
                self.nodes = self._survey(api)
                self._pods = Pods(api, self._pod, runner.max_pods, runner.busy_timeout)
            return self._pods

    def _survey(self, api: Api) -> list[Node]:
        runner = self._runner
        stated, key = runner.width or runner.devices, "width" if runner.resource else "devices"
        try:
            nodes = nodes_for(api, self._pod, runner.resource)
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

    def prepare(self, name: str, suite: Suite, task: Task) -> PodLauncher:
        runner, shared, pods = self._runner, self._shared, self.connect()
        tops = source_tree.tops_of(suite.source, suite.root)
        manifest = suites_pod(near(self._pod, self.nodes), tops, runner.cache_volume, shared.key(suite.source))
        place = PodLauncher(
            pods=pods,
            manifest=manifest,
            runner=runner,
            network=shared.settings,
            written=runner.env | suite.env,
            python=runner.python,
            tree=task.new_tag(),
            caches=self._caches(suite),
        )
        for secret in network.secrets_of(shared.settings, place.written):
            task.hide(secret)
        if shared.settings.ca_bundle:
            place.layers.append(layer_of({BUNDLE: shared.settings.ca_bundle.resolve()}, BUNDLE))
        if suite.requirements or suite.setup or suite.build:
            place.layers.append(self._environment(name, suite, place, task))
            place.python = str(VENV / "bin/python")
        for top in tops:
            place.layers.append(shared.once(("pods' source", top, suite.root), task, partial(self._pack, top, suite)))
        return place

    def _pack(self, top: Path, suite: Suite) -> Layer:
        files = source_tree.files_of(top, self._shared.run_folders)
        return layer_of(
            files | (source_tree.ignored_root(top, suite.root) if suite.root.is_relative_to(top) else {}), top
        )

    def _caches(self, suite: Suite) -> dict[str, Path | None]:
        places = [str(target) for target in (CACHE, *cache_targets(suite, Path("~")))]
        image, kept = self._runner.image, self._runner.cache_volume
        return {place: KEPT / digest_of(image, self._runner.user, place) if kept else None for place in places}

    def _environment(self, name: str, suite: Suite, place: PodLauncher, task: Task) -> Layer:
        """With only a `build`, it is an empty one, for that to install into."""
        runner = self._runner

        def identify() -> object:
            with place.builder(task) as (builder, channel):
                return [channel.image, builder.ask("identify")]

        base = [self._shared.once(("pods' image", id(self)), task, identify), runner.user, runner.mounts, runner.pod]
        with folder_cache.writing():
            found = obtain(Recipe(name, suite, runner, base, self._shared), LayerStore(place, task), task)
        kept = KEPT / "environments" / f"{Path(found).parent.name}.tar.gz"
        return Layer(archive_of(found), kept if runner.cache_volume else None)

    def close(self) -> None:
        if self._pods:
            self._pods.close()
