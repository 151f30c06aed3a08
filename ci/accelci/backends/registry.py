"""From a runner to its backend."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from accelci.backends.base import Backend, BackendContext
from accelci.backends.local import LocalBackend
from accelci.config.settings import Runner
from accelci.hosts.base import Host

if TYPE_CHECKING:
    from accelci.backends.docker.volumes import SourceCopies


class Backends:
    """Owns the backends of one run on one host. Equal runners share one, and so one pull."""

    def __init__(self, host: Host, run_folders: Collection[Path], untrusted: bool) -> None:
        """Raises UsageError where the host's settings are wrong."""
        self._context = BackendContext(run_folders, untrusted)
        self._host = host
        self._made: list[tuple[Runner, Backend]] = []
        self._copies: SourceCopies | None = None

    def of(self, runner: Runner) -> Backend:
        backend = next((backend for made_for, backend in self._made if made_for == runner), None)
        if backend is None:
            backend = LocalBackend(runner, self._context) if runner.backend == "local" else self._docker(runner)
            self._made.append((runner, backend))
        return backend

    def _docker(self, runner: Runner) -> Backend:
        from accelci.backends.docker.backend import DockerBackend
        from accelci.backends.docker.volumes import SourceCopies

        self._copies = self._copies or SourceCopies(self._context.run_folders)
        return DockerBackend(runner, self._host, self._copies, self._context)

    @property
    def reached_engine(self) -> bool:
        """Whether anything can have been left in an engine."""
        return bool(self._copies and self._copies.any_made)
