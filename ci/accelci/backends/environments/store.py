"""Finding an environment that fits, or else making one."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from accelci.backends.base import Task
from accelci.backends.environments.builder import EnvironmentBuilder
from accelci.backends.environments.recipe import EVERYTHING, Recipe
from accelci.backends.environments.steps import IndexDown, set_up
from accelci.backends.shared import pause
from accelci.errors import MachineError
from accelci.events import Notice

_RETRY_PAUSES = (2, 6)


class Record(BaseModel, frozen=True, defer_build=True):
    """Stored with a finished environment, which never changes afterwards."""

    made: float
    inputs: tuple[str, ...]
    digest: str | None  # of the inputs; None where they were edited meanwhile, so that no later run uses it
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Draft:
    """An environment that is being made."""

    builder: EnvironmentBuilder
    copy: Path  # the recipe's files lie below it
    keep: Callable[[Record], str]  # finishes the environment, takes it, and returns its name


class Store(Protocol):
    """Keeps finished environments between runs."""

    def records(self, key: str) -> dict[str, Record]:
        """By the environment's name."""

    def take(self, name: str) -> bool:
        """Guards it against removal until the run ends. False where it is gone already."""

    def build_lock(self, key: str) -> AbstractContextManager[bool]:
        """Whether this run may make it now, and no other."""

    def draft(self, recipe: Recipe) -> AbstractContextManager[Draft]:
        """Leaves nothing behind, unless it is kept."""


def obtain(recipe: Recipe, store: Store, task: Task) -> str:
    """The name of an environment, which stays there for the rest of the run."""
    return recipe.shared.once((recipe.key, recipe.suite.refresh), task, lambda: _obtain(recipe, store, task))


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
        pause(task, 0.5)
    name, record = found
    for warning in record.warnings:
        task.emit(Notice(level="warning", text=f"the environment of {recipe.name} {warning}"))
    return name


def _find(recipe: Recipe, store: Store) -> tuple[str, Record] | None:
    oldest = recipe.shared.began - recipe.suite.refresh if recipe.suite.refresh else 0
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
            pause(task, seconds)
    try:
        return _make(recipe, store, task)
    except IndexDown as trouble:
        hint = "Check the host's proxy and index, and the runner's `network`."
        raise MachineError(f"{trouble}, so the environment of {recipe.name} could not be made. {hint}") from None


def _make(recipe: Recipe, store: Store, task: Task) -> tuple[str, Record]:
    began = time.time()
    with store.draft(recipe) as draft:
        result = set_up(draft.builder, recipe, draft.copy, task)
        inputs, digest = result.inputs, recipe.digest(result.inputs)
        edited = recipe.edited_since(recipe.shared.began, inputs)
        record = Record(made=time.time(), inputs=inputs, digest=None if edited else digest, warnings=result.warnings)
        name = draft.keep(record)
    text = f"made the environment of {recipe.name} in {time.time() - began:.0f} s"
    if inputs:
        which = "any file of the source" if EVERYTHING in inputs else f"any of the {len(inputs)} path(s) that it read"
        text += f"; it is made anew when {which} changes"
    task.emit(Notice(level="info", text=text))
    return name, record
