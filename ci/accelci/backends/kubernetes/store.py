"""Environments for pods. Each is a layer in the state folder: all that its set-up changed in the image."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.backends.base import Task
from accelci.backends.environments.recipe import Recipe
from accelci.backends.environments.steps import placed
from accelci.backends.environments.store import Draft, Record
from accelci.backends.kubernetes.files import PodFiles, layer_of
from accelci.backends.kubernetes.launcher import CACHE, VENV, PodLauncher
from accelci.backends.kubernetes.manifest import KEPT, OURS
from accelci.backends.local_store import LocalStore

_COPY = OURS / "copy"  # all of it is the user's, as the top of a volume is not
_NOT_KEPT = ("/tmp", "/var/tmp", "/run", "/var/log", "/var/cache/apt", "~/.cache/pip", "~/.cache/uv")
_NODES_OWN = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")


def archive_of(name: str) -> Path:
    return Path(name).with_name("layer.tar.gz")


class LayerStore(LocalStore):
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
