"""Whether a runner can hold a test on several hosts, as far as its keys tell."""

from collections.abc import Iterable

from accelci.causes import Cause, Why
from accelci.config.settings import Runner
from accelci.errors import UsageError
from accelci.plan.cells import Cell


def too_few_hosts(cell: Cell, nodes: int) -> Cause | None:
    runner, name = cell.runner, cell.info.runner
    if runner.backend == "kubernetes":
        room = runner.max_pods - (cell.suite.kind == "pytest")  # its controller has a pod too
        return Why.TOO_FEW_PODS(nodes=nodes, runner=name, most=runner.max_pods) if room < nodes else None
    hosts = len(runner.hosts) or 1
    return Why.TOO_FEW_HOSTS(nodes=nodes, runner=name, hosts=hosts) if hosts < nodes else None


def is_network_closed(runner: Runner) -> bool:
    return runner.backend == "docker" and runner.network in ("bridge", "default", "none")  # `default` is the bridge


def closed_network(cell: Cell) -> str | None:
    """accelci never widens it: the runner says what its tests, and so a fork's, may reach."""
    if not is_network_closed(cell.runner):
        return None
    return (
        f"its nodes cannot meet on the network `{cell.runner.network}` of runner {cell.info.runner}. "
        "Give that runner `network: host`, or a network that spans its hosts"
    )


def check_nodes(cells: Iterable[Cell]) -> None:
    """Raises UsageError. A mark or a label is known only once the tests are listed."""
    for cell in (cell for cell in cells if cell.suite.nodes > 1 and cell.info.selected):
        if why := too_few_hosts(cell, cell.suite.nodes) or closed_network(cell):
            raise UsageError(f"{cell.name}: {why}. Or keep the suite to other runners, with its `runners`.")
