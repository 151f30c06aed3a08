"""From a runner to its backend."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from accelci.agent.wire import Message
from accelci.backends.base import Backend, BackendContext
from accelci.backends.local import LocalBackend
from accelci.config.settings import Runner
from accelci.hosts.base import Host

if TYPE_CHECKING:
    from accelci.backends.docker.volumes import SourceCopies


class Backends:
    """Owns the backends of one run on one host. Equal runners share one, and so one pull."""

    def __init__(self, host: Host, runners: Sequence[Runner], run_folders: Collection[Path], fork: str) -> None:
        """Raises UsageError where the host's settings are wrong."""
        self._context = BackendContext(run_folders, fork)
        self._host, self._runners = host, runners
        self._copies: SourceCopies | None = None
        self._made = [LocalBackend(r, self._context) if r.backend == "local" else self._docker(r) for r in runners]

    def of(self, runner: Runner) -> Backend:
        return self._made[self._runners.index(runner)]

    def _docker(self, runner: Runner) -> Backend:
        from accelci.backends.docker.backend import DockerBackend
        from accelci.backends.docker.volumes import SourceCopies

        self._copies = self._copies or SourceCopies()
        return DockerBackend(runner, self._host, self._copies, self._context)

    def note(self) -> Message:
        """What the reaper needs in order to find what they left."""
        return {"engine": self._host.engine_address()} if self._copies else {}

    def close(self) -> None:
        """Removes the workspaces on this machine."""
        self._context.at_close.close()

    @property
    def reached_engine(self) -> bool:
        """Whether anything can have been left in an engine."""
        return bool(self._copies and self._copies.any_made)
