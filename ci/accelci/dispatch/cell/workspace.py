"""A cell's use of its copies of the source, which other cells may share."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from pathlib import Path

from accelci.dispatch.cell.steps import Phase, StepRunner
from accelci.dispatch.jobs import Build, DeliverArtifacts, FetchArtifacts, FileVersion, FindArtifacts
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.events import StepFailed
from accelci.plan.cells import Cell

_Location = tuple[str, str, Path]  # a host, a copy of the source, and a path or glob in it


class SourceTrees:
    """Owns what each copy of the source holds in this run, so that no cell overwrites the files of another."""

    def __init__(self) -> None:
        self.users: dict[str, Mapping[_Location, Hashable]] = {}  # by cell: what it needs at each location
        self.building: set[_Location] = set()
        self.built: dict[_Location, tuple[Hashable, Sequence[StepFailed]]] = {}  # the last build, and its failures
        self.written: set[FileVersion] = set()  # the artifacts that tests have made

    def user_in_the_way(self, needs: Mapping[_Location, Hashable]) -> str | None:
        """A cell that needs something else at one of these locations."""
        for cell, theirs in self.users.items():
            if any(theirs.get(location, content) != content for location, content in needs.items()):
                return cell
        return None


class CellWorkspace:
    """Gives a cell its turn in the copies of the source. Then delivers artifacts, builds, and fetches artifacts."""

    def __init__(self, run: RunState, cell: Cell, targets: CellTargets, steps: StepRunner, trees: SourceTrees) -> None:
        self._run, self._cell, self._targets, self._steps, self._trees = run, cell, targets, steps, trees
        self._found: frozenset[FileVersion] | None = None  # what its globs matched before its tests

    def set_up(self, needed: Sequence[Cell], artifacts: Mapping[Path, Path]) -> Phase[None]:
        """`artifacts` are the files of the `needed` cells, by where each must go."""
        cell, suite, trees, hosts = self._cell, self._cell.suite, self._trees, self._targets.by_host
        recipe, contents = self._run.plan.build_key(cell).recipe, _contents(cell, needed, artifacts)
        builds = {(at.host, at.tree, suite.root): (recipe, at.python) for at in self._targets.all if suite.build}
        files = {(at.host, at.tree, path): what for at in self._targets.all for path, what in contents.items()}
        in_the_way = partial(trees.user_in_the_way, needs := {**files, **builds})
        while other := in_the_way():
            self._run.notify("info", f"{cell.name} waits for {other}, whose build or artifacts are in the same place")
            yield lambda: in_the_way() != other
        trees.users[cell.name] = needs
        if artifacts:
            yield from self._steps.run(DeliverArtifacts(artifacts), hosts)
        yield from self._build({root: build for root, build in builds.items() if root[0] in hosts})
        others = (other for other in self._run.plan.selected if other is not cell)
        if not self._steps.failures and any(_globs(cell) & _globs(other) for other in others):
            found = yield from self._steps.run(FindArtifacts(), hosts)
            self._found = frozenset().union(*found.values())

    def _build(self, builds: Mapping[_Location, Hashable]) -> Phase[None]:
        """Where another cell has made the same build, its result counts for this cell too."""
        trees, steps = self._trees, self._steps
        yield lambda: trees.building.isdisjoint(builds)
        ours: dict[str, _Location] = {}
        for root, build in builds.items():
            if root in trees.built and trees.built[root][0] == build:
                for failure in trees.built[root][1]:
                    steps.fail(failure.step, failure.attempt)
            else:
                trees.built.pop(root, None)
                ours[root[0]] = root
        trees.building.update(ours.values())
        try:
            built = yield from steps.run(Build(), ours, width=self._cell.suite.build_devices)
        finally:
            trees.building.difference_update(ours.values())
        for host in built:
            trees.built[ours[host]] = builds[ours[host]], [each for each in steps.failures if each.attempt.host == host]

    def fetch_artifacts(self, hosts: Sequence[str]) -> Phase[dict[str, Sequence[str]]]:
        """By host, the globs that matched nothing. What the tests of another cell wrote does not count."""
        # Only the user's own tree can have files of earlier runs, and only there is the clock ours.
        stale_before = self._run.began if all(target.in_place for target in self._targets.all) else 0
        step = FetchArtifacts(before=self._found, of_others=frozenset(self._trees.written), stale_before=stale_before)
        fetched = yield from self._steps.run(step, hosts)
        self._trees.written.update(*(each.written for each in fetched.values()))
        return {host: each.unmatched for host, each in fetched.items()}

    def leave(self) -> None:
        self._trees.users.pop(self._cell.name, None)


def _globs(cell: Cell) -> set[Path]:
    return {cell.suite.root / pattern for pattern in cell.suite.artifacts}


def _contents(cell: Cell, suppliers: Sequence[Cell], given: Mapping[Path, Path]) -> dict[Path, Hashable]:
    """By path or glob, whose files must stay there while the cell runs."""
    makers: dict[Path, tuple[str, ...]] = {}
    for supplier in suppliers:
        makers |= {glob: (*makers.get(glob, ()), supplier.name) for glob in _globs(supplier)}
    return {**makers, **given, **dict.fromkeys(_globs(cell), cell.name)}
