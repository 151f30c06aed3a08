"""A cell's use of its workspaces: the copies of the source, one on each host, that hold its build."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from accelci.dispatch.cell.steps import CellStopped, Phase, StepRunner
from accelci.dispatch.jobs import Build, DeliverArtifacts, FetchArtifacts
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.events import StepFailed
from accelci.plan.cells import Cell


class Builds:
    """Owns which workspaces of a run are built, by host and tree, so that cells which share one build it once."""

    def __init__(self) -> None:
        self.running: set[tuple[str, str]] = set()
        self.failures: dict[tuple[str, str], Sequence[StepFailed]] = {}  # of each that has ended


def build_workspaces(
    cell: Cell,
    artifacts: Mapping[Path, Path],
    targets: CellTargets,
    steps: StepRunner,
    builds: Builds,
    only: str | None = None,
) -> Phase[None]:
    """Delivers the artifacts, and builds. Where another cell has done that, its result counts for this cell too."""
    if not artifacts and not cell.suite.build:
        return
    trees = {target.host: (target.host, target.tree) for target in targets.all if only in (None, target.host)}
    workspace = next(iter(targets.all)).workspace  # only `local` has one at another path, and that has one host
    yield lambda: builds.running.isdisjoint(trees.values())
    ours = {host: tree for host, tree in trees.items() if tree not in builds.failures and host in targets.by_host}
    for failure in (each for tree in trees.values() for each in builds.failures.get(tree, ())):
        steps.fail(failure.step, failure.attempt)
    builds.running.update(ours.values())
    try:
        ready = [*ours]
        if artifacts:
            ready = [*(yield from steps.run(DeliverArtifacts(artifacts, workspace), ready))]
        if cell.suite.build and not steps.failures:
            ready = [*(yield from steps.run(Build(), ready, width=cell.suite.build_devices))]
        elif cell.suite.build:
            return
    finally:
        builds.running.difference_update(ours.values())
    for host in ready:
        builds.failures[ours[host]] = [each for each in steps.failures if each.attempt.host == host]


def fetch_failure_artifacts(cell: Cell, began: float, targets: CellTargets, steps: StepRunner) -> Phase[None]:
    """From each host that can still be used. The verdict does not depend on them."""
    hosts = sorted(host for host, state in targets.by_host.items() if state.usable)
    with contextlib.suppress(CellStopped):
        if cell.suite.failure_artifacts and hosts:
            yield from steps.run(FetchArtifacts(cell.suite.root, began, after_failure=True), hosts)
