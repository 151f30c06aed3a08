"""A cell's stay in its copies of the source: its turn there, the artifacts that come and go, and its build."""

from collections.abc import Callable, Generator, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

from accelci.dispatch import steps
from accelci.dispatch.cell import artifacts
from accelci.dispatch.context import RunContext
from accelci.dispatch.crew import Crew
from accelci.dispatch.trees import Spot, Trees
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.suites.context import LeaseContext

_T = TypeVar("_T")
Waiting = Generator[None, None, _T]  # each `yield` waits for the run's next change


class RunStep(Protocol):
    def __call__(
        self, name: str, width: int, job: Callable[[LeaseContext], _T], hosts: Iterable[str], /
    ) -> Waiting[dict[str, _T]]: ...


class Tenancy:
    def __init__(self, run: RunContext, cell: Cell, crew: Crew, trees: Trees, step: RunStep) -> None:
        self._run, self._cell, self._crew, self._trees, self._step = run, cell, crew, trees, step
        self._found: set[artifacts.Stamped] | None = None  # what its globs matched before its tests

    def move_in(self, needed: Sequence[Cell]) -> Waiting[bool]:
        cell, suite, crew = self._cell, self._cell.suite, self._crew
        try:
            given = artifacts.choose(self._run.recording.folder, cell, needed)
        except artifacts.Ambiguous as why:
            crew.on_step_failed("artifacts", Attempt(outcome="error", message=str(why)))
            return False
        places = {host: berth.launcher for host, berth in crew.berths.items()}
        recipe, contents = self._run.plan.build_key(cell).recipe, artifacts.contents(cell, needed, given)
        builds = {(host, at.tree, suite.root): (recipe, at.python) for host, at in places.items() if suite.build}
        wants = {(host, at.tree, path): what for host, at in places.items() for path, what in contents.items()}
        while other := self._trees.enter(cell.name, {**wants, **builds}):
            self._run.say_once("info", f"{cell.name} waits for {other}, whose build or artifacts are in the same place")
            yield
        if given:
            yield from self._step("artifacts", 0, partial(artifacts.deliver, files=given), crew.berths)
        yield from self._build({root: build for root, build in builds.items() if root[0] in crew.berths})
        globs, others = artifacts.globs_of(cell), (other for other in self._run.plan.selected if other is not cell)
        if not crew.step_failures and any(globs & artifacts.globs_of(other) for other in others):
            self._found = set().union(*(yield from self._step("artifacts", 0, artifacts.present, crew.berths)).values())
        return not crew.step_failures

    def _build(self, builds: Mapping[Spot, Hashable]) -> Waiting[None]:
        trees, ours = self._trees, dict[str, Spot]()
        while any(map(trees.is_building, builds)):
            yield
        for root, build in builds.items():
            if (failures := trees.failures_of(root, build)) is None:
                trees.note_build(root, build, None)
                ours[root[0]] = root
            for failure in failures or ():
                self._crew.on_step_failed(failure.step, failure.attempt)
        try:
            built = yield from self._step("build", self._cell.suite.build_devices, steps.build, ours)
        finally:
            for root in ours.values():
                trees.forget_build(root)
        for host in built:
            failures = tuple(each for each in self._crew.step_failures if each.attempt.host == host)
            trees.note_build(ours[host], builds[ours[host]], failures)
        self._run.changed = True

    def fetch_artifacts(self, hosts: Sequence[str]) -> Waiting[dict[str, list[str]]]:
        """By host, the globs that matched nothing. What another cell's tests wrote does not count."""
        into = artifacts.artifacts_of(self._run.recording.folder, self._cell.name)
        # Only there can files of earlier runs lie about, and only there is the clock ours.
        stale_before = self._run.began if self._cell.runner.backend == "local" else 0
        of_others = frozenset(self._trees.written)

        def fetch(context: LeaseContext) -> tuple[list[str], set[artifacts.Stamped]]:
            missing = artifacts.fetch(context, into, of_others, stale_before)
            return missing, set() if self._found is None else artifacts.present(context) - self._found

        fetched = yield from self._step("artifacts", 0, fetch, hosts)
        self._trees.written.update(*(written for _, written in fetched.values()))
        return {host: missing for host, (missing, _) in fetched.items()}
