"""Backend `kubernetes`: each worker is a pod, which the cluster places."""

from importlib.util import find_spec

from accelci.errors import UsageError


def require_client() -> None:
    """Before anything else of this package is imported."""
    if not find_spec("kubernetes") or not find_spec("kubernetes.client"):
        raise UsageError("`backend: kubernetes` needs the official client: pip install 'accelci[kubernetes]'")
