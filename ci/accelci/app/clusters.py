"""What `devices` and `clean` can say of runners on Kubernetes, where the cluster keeps the books."""

from collections.abc import Iterator
from pathlib import Path

from accelci.app.plan import plan_for
from accelci.backends.kubernetes import require_client
from accelci.config.settings import Runner
from accelci.errors import MachineError
from accelci.model import Selection
from accelci.names import DEFAULT_WORKFLOW


def cluster_runners(workflow: Path | None, vendor: str | None = None) -> dict[str, Runner]:
    if workflow is None and (vendor or not DEFAULT_WORKFLOW.exists()):
        return {}
    cells = plan_for(workflow or DEFAULT_WORKFLOW, Selection()).cells
    runners = {cell.info.runner: cell.runner for cell in cells if cell.runner.backend == "kubernetes"}
    return {name: runner for name, runner in runners.items() if vendor in (None, runner.vendor)}


def offers(runners: dict[str, Runner]) -> Iterator[str | MachineError]:
    """A line for each. A cluster tells counts, but no ids, health or holders."""
    for name, runner in runners.items():
        require_client()
        from accelci.backends.kubernetes.api import Api
        from accelci.backends.kubernetes.manifest import runners_pod
        from accelci.backends.kubernetes.nodes import nodes_for

        try:
            nodes = nodes_for(Api(runner.namespace), runners_pod(name, runner, ""), runner.resource)
        except MachineError as trouble:
            yield trouble
        else:
            counts = ", ".join(f"{node.cards} on {node.name}" for node in nodes) or "none"
            yield f"runner '{name}' gets {runner.resource or 'cores'} from a cluster, which has {counts}"
