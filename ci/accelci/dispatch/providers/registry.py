"""From a runner's `backend` to its providers. This is the only place in `dispatch` that asks for the backend."""

from collections.abc import Sequence

from accelci.backends.kubernetes import require_client
from accelci.dispatch.providers.base import Provider, RunContext
from accelci.dispatch.providers.host import HostProvider
from accelci.dispatch.providers.returning_host import ReturningHostProvider
from accelci.hosts.registry import hosts_of, hosts_serving
from accelci.hosts.ssh import SshHost
from accelci.plan.cells import Cell

_ByCell = dict[str, Sequence[Provider]]


def _hosts(run: RunContext, cells: Sequence[Cell]) -> _ByCell:
    """Runners that name one host share its provider."""
    serving = hosts_serving(cell.runner for cell in cells)
    providers = {
        name: ReturningHostProvider(run, host, runners)
        if isinstance(host, SshHost)
        else HostProvider(run, host, runners)
        for name, (host, runners) in serving.items()
    }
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


def providers_by_cell(run: RunContext) -> _ByCell:
    """Raises UsageError."""
    in_pods = [cell for cell in run.plan.selected if cell.runner.backend == "kubernetes"]
    on_hosts = [cell for cell in run.plan.selected if cell.runner.backend != "kubernetes"]
    return _hosts(run, on_hosts) | (_clusters(run, in_pods) if in_pods else {})
