"""From a runner's `backend` to its providers. This is the only place in `dispatch` that asks for the backend."""

from collections.abc import Callable, Sequence

from accelci.backends.kubernetes import require_client
from accelci.dispatch.providers.base import Provider, RunContext
from accelci.dispatch.providers.host import HostProvider
from accelci.hosts.registry import hosts_of, hosts_serving
from accelci.plan.cells import Cell

_ByCell = dict[str, Sequence[Provider]]


def _hosts(run: RunContext, cells: Sequence[Cell]) -> _ByCell:
    """Runners that name one host share its provider."""
    serving = hosts_serving(cell.runner for cell in cells)
    providers = {name: HostProvider(run, host, runners) for name, (host, runners) in serving.items()}
    return {cell.name: [providers[host.name] for host in hosts_of(cell.runner)] for cell in cells}


def _clusters(run: RunContext, cells: Sequence[Cell]) -> _ByCell:
    """Each runner has its own, as has each form that the matrix gives it."""
    require_client()
    from accelci.dispatch.providers.kubernetes import KubernetesProvider

    providers: _ByCell = {}
    for cell in cells:
        first = next(other for other in cells if other.runner == cell.runner)
        providers[cell.name] = providers.get(first.name) or [KubernetesProvider(run, cell)]
    return providers


_FACTORIES: dict[str, Callable[[RunContext, Sequence[Cell]], _ByCell]] = {
    "local": _hosts,
    "docker": _hosts,
    "kubernetes": _clusters,
}


def providers_by_cell(run: RunContext) -> _ByCell:
    """Raises UsageError."""
    providers: _ByCell = {}
    for factory in dict.fromkeys(_FACTORIES.values()):
        if cells := [cell for cell in run.plan.selected if _FACTORIES[cell.runner.backend] is factory]:
            providers |= factory(run, cells)
    return providers
