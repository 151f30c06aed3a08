"""Finding an environment that fits, or else making one."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelci.agent.guard import remove_folder
from accelci.backends import folder_cache
from accelci.backends.base import Task
from accelci.backends.environments.builder import IndexDown, Record
from accelci.backends.environments.recipe import EVERYTHING, Recipe
from accelci.errors import MachineError
from accelci.events import Notice

_RETRY_PAUSES = (2, 6)


class Store(Protocol):
    """Keeps finished environments between runs."""

    def records(self, key: str) -> dict[str, Record]:
        """By the environment's name."""

    def take(self, name: str) -> bool:
        """Guards it against removal until the run ends. False where it is gone already."""

    def build_lock(self, key: str) -> AbstractContextManager[bool]:
        """Whether this run may make it now, and no other."""

    def make(self, recipe: Recipe) -> tuple[str, Record]:
        """Takes it too. A failure leaves nothing behind."""


@dataclass
class FolderStore:
    """The `Store` that keeps each environment in a folder of the state folder, whose path is its name."""

    fill: Callable[[Path, Recipe], Record]  # makes the environment in that folder
    task: Task
    label_suffix: str = ""  # for `accelci clean` to show

    def records(self, key: str) -> dict[str, Record]:
        records = {}
        for file in folder_cache.folder_of("environments").glob(f"{key}-*/{folder_cache.RECORD}"):
            with contextlib.suppress(OSError, ValueError):
                records[str(file.parent)] = Record.model_validate_json(file.read_bytes())
        return records

    def take(self, name: str) -> bool:
        folder = Path(name)
        if folder_cache.lock(folder, fcntl.LOCK_SH) is None or not (folder / folder_cache.RECORD).exists():
            return False
        (folder / folder_cache.LABEL).touch()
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

    def make(self, recipe: Recipe) -> tuple[str, Record]:
        # A virtual environment cannot be moved, so each attempt has a folder of its own.
        folder = folder_cache.folder_of("environments") / f"{recipe.key}-{self.task.new_tag()}"
        try:
            folder_cache.claim(folder, f"{recipe.name} of {recipe.suite.source}{self.label_suffix}")
            record = self.fill(folder, recipe)
            (folder / folder_cache.RECORD).write_text(record.model_dump_json())
        except BaseException:
            remove_folder(str(folder))
            raise
        return str(folder), record


def obtain(recipe: Recipe, store: Store, task: Task) -> str:
    """The name of an environment, which stays there for the rest of the run."""
    return recipe.context.once((recipe.key, recipe.suite.refresh), task, lambda: _obtain(recipe, store, task))


def _obtain(recipe: Recipe, store: Store, task: Task) -> str:
    found, waiting = _find(recipe, store), False
    while not found:
        with store.build_lock(recipe.key) as ours:
            if ours:
                found = _find(recipe, store) or _make_with_retries(recipe, store, task)
                break
        if not waiting:
            waiting = True
            task.emit(Notice(level="info", text=f"another run is making the environment of {recipe.name}: waiting"))
        task.pause(0.5)
    name, record = found
    for warning in record.warnings:
        task.emit(Notice(level="warning", text=f"the environment of {recipe.name} {warning}"))
    return name


def _find(recipe: Recipe, store: Store) -> tuple[str, Record] | None:
    oldest = recipe.context.began - recipe.suite.refresh if recipe.suite.refresh else 0
    digests: dict[tuple[str, ...], str] = {}
    for name, record in sorted(store.records(recipe.key).items(), key=lambda item: -item[1].made):
        if record.made >= oldest:
            digests[record.inputs] = digests.get(record.inputs) or recipe.digest(record.inputs)
            if record.digest == digests[record.inputs] and store.take(name):
                return name, record
    return None


def _make_with_retries(recipe: Recipe, store: Store, task: Task) -> tuple[str, Record]:
    task.emit(Notice(level="info", text=f"making the environment of {recipe.name}"))
    for seconds in _RETRY_PAUSES:
        try:
            return _make(recipe, store, task)
        except IndexDown as trouble:
            task.emit(Notice(level="info", text=f"{trouble}: trying again in {seconds} s"))
            task.pause(seconds)
    try:
        return _make(recipe, store, task)
    except IndexDown as trouble:
        hint = "Check the host's proxy and index, and the runner's `network`."
        raise MachineError(f"{trouble}, so the environment of {recipe.name} could not be made. {hint}") from None


def _make(recipe: Recipe, store: Store, task: Task) -> tuple[str, Record]:
    began = time.time()
    name, record = store.make(recipe)
    text = f"made the environment of {recipe.name} in {time.time() - began:.0f} s"
    if inputs := record.inputs:
        which = "any file of the source" if EVERYTHING in inputs else f"any of the {len(inputs)} path(s) that it read"
        text += f"; it is made anew when {which} changes"
    task.emit(Notice(level="info", text=text))
    return name, record
