"""The local backend's environments, each a virtual environment in the state folder, and its caches."""

import atexit
import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.backends.base import Task
from accelci.backends.environments.builder import EnvironmentBuilder
from accelci.backends.environments.recipe import Recipe
from accelci.backends.environments.steps import placed
from accelci.backends.environments.store import Draft, Record
from accelci.backends.shared import pause


@dataclass
class LocalStore:
    """The `Store` that keeps each environment as a virtual environment, whose path is its name."""

    builder: Callable[[], AbstractContextManager[EnvironmentBuilder]]
    task: Task

    def records(self, key: str) -> dict[str, Record]:
        records = {}
        for file in folder_cache.folder_of("environments").glob(f"{key}-*/{folder_cache.RECORD}"):
            with contextlib.suppress(OSError, ValueError):
                records[str(file.parent / "venv")] = Record.model_validate_json(file.read_bytes())
        return records

    def take(self, name: str) -> bool:
        folder = Path(name).parent
        if folder_cache.lock(folder, fcntl.LOCK_SH) is None or not (folder / folder_cache.RECORD).exists():
            return False
        folder_cache.mark_used(folder)
        return True

    @contextlib.contextmanager
    def build_lock(self, key: str) -> Iterator[bool]:
        folder = folder_cache.folder_of("environments") / key
        handle = folder_cache.claim(folder, "the turn to make an environment", alone=True)
        try:
            yield handle is not None
        finally:
            if handle is not None:
                remove_folder(str(folder))
                os.close(handle)

    @contextlib.contextmanager
    def draft(self, recipe: Recipe) -> Iterator[Draft]:
        # A virtual environment cannot be moved, so each attempt has a folder of its own.
        folder = folder_cache.folder_of("environments") / f"{recipe.key}-{self.task.new_tag()}"
        copy, venv = folder / "copy", folder / "venv"

        def keep(record: Record) -> str:
            remove_folder(str(copy))
            # An editable install now leads to the checkout, and so to the commit under test.
            for top in recipe.tops if recipe.needs_source else ():
                if not os.path.lexists(link := placed(copy, top)):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(top)
            (folder / folder_cache.RECORD).write_text(record.model_dump_json())
            return str(venv)

        try:
            folder_cache.claim(folder, f"{recipe.name} of {recipe.suite.source}")
            self._copy(recipe, copy)
            with self.builder() as builder:
                builder.ask("layer", venv)
                builder.enter(venv)
                yield Draft(builder=builder, copy=copy, keep=keep)
        except BaseException:
            remove_folder(str(folder))
            raise

    def _copy(self, recipe: Recipe, copy: Path) -> None:
        for top in recipe.tops:
            placed(copy, top).mkdir(parents=True, exist_ok=True)
        for target, origin in recipe.files.items():
            pause(self.task, 0)
            if origin.is_symlink() or origin.is_file():
                placed(copy, target).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(origin, placed(copy, target), follow_symlinks=False)
            elif origin.is_dir():
                placed(copy, target).mkdir(parents=True, exist_ok=True)


def make_layer(builder: EnvironmentBuilder, key: str, below: Path | None) -> Path:
    """Takes what this run installs. Its path is the same in the next run, since build tools remember it."""
    folders = (folder_cache.folder_of("layers") / f"{key}-{slot}" for slot in itertools.count())
    venv = next(f for f in folders if folder_cache.claim(f, "what a run installed", alone=True) is not None) / "venv"
    remove_folder(str(venv))
    if below:
        builder.enter(below)
    builder.ask("layer", venv)
    for entry in below.iterdir() if below else ():  # data that is looked for under sys.prefix
        if entry.name not in ("bin", "lib", "lib64") and entry.is_dir():
            shutil.copytree(entry, venv / entry.name, symlinks=True, copy_function=os.symlink, dirs_exist_ok=True)
        elif not os.path.lexists(venv / entry.name):
            (venv / entry.name).symlink_to(entry)
    return venv


def take_cache(key: str, what: str) -> Path:
    folder = folder_cache.folder_of("caches") / key
    folder_cache.claim(folder, what)
    (folder / "files").mkdir(exist_ok=True)
    return folder / "files"


def link_cache(place: Path, key: str, what: str) -> None:
    """A checkout is often wiped between runs, so the folder lies elsewhere. One that is there already is left alone."""
    ours = place.is_symlink() and place.readlink().is_relative_to(folder_cache.folder_of("caches"))
    if os.path.lexists(place) and not ours:
        return
    folder = folder_cache.folder_of("caches") / key
    handle = folder_cache.claim(folder, what)
    assert handle is not None
    (folder / "files").mkdir(exist_ok=True)
    if ours and place.readlink() != folder / "files":
        place.unlink()
    place.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        place.symlink_to(folder / "files")
    atexit.register(_unlink_if_last, place, handle)


def _unlink_if_last(place: Path, handle: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if place.is_symlink():
            place.unlink()
