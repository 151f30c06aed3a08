"""An SSH host, which may come up after a run has begun, or be lost and come back."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.backends.base import Task
from accelci.causes import Cause
from accelci.cleanup import reaper
from accelci.config.settings import Runner
from accelci.dispatch import messages
from accelci.dispatch.health.monitor import CardMonitor
from accelci.dispatch.providers.base import Lease, RunContext, SharedProvider, Tags
from accelci.dispatch.providers.host import HostProvider
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.hosts.base import Host, HostLost
from accelci.hosts.drain import drain_in
from accelci.hosts.locks import LockFolder
from accelci.hosts.ssh import SshHost
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Claim
from accelci.vendors import VENDORS

_log = logging.getLogger(__name__)

_AGAIN_SECONDS = 3.0
_MOST_RETURNS = 3  # a test may be what takes the host down


@dataclass(eq=False)
class _Login:
    """One unbroken use of the host. Each has tags of its own, so what it leaves looks like a dead run's to the next."""

    host: SshHost
    tags: Tags
    provider: HostProvider = field(init=False)
    reached: bool = False
    lost: bool = False


def _is_barred(login: _Login, latest: SshHost) -> bool:
    """Further tries could get us banned. A key that has worked may only be out of reach while the host starts."""
    return latest.refused and not login.reached


class ReturningHostProvider(SharedProvider):
    """Owns the `HostProvider` of an SSH host, and makes a new one when the host is back. Nothing of the old is used."""

    def __init__(self, run: RunContext, host: SshHost, runners: Sequence[Runner]) -> None:
        self._run, self._runners, self.name = run, runners, host.name
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._returns = 0
        self._login = self._begin(host, run.tags)

    def _begin(self, host: SshHost, tags: Tags) -> _Login:
        login = _Login(host, tags)
        run = replace(self._run, tags=tags, post=lambda message: self._pass_on(login, message))
        login.provider = HostProvider(run, host, self._runners)
        return login

    def _pass_on(self, login: _Login, message: messages.Message) -> None:
        if isinstance(message, messages.HostLost):
            self._lose(login, message.cause)
            return
        with self._lock:
            login.reached |= isinstance(message, messages.HostSurveyed)
            if login is self._login:
                self._run.post(message)

    def _lose(self, login: _Login, cause: Cause) -> None:
        with self._lock:
            if login.lost or self._closed.is_set():
                return
            login.lost, may_return = True, self._returns < _MOST_RETURNS and not _is_barred(login, login.host)
            self._run.post(messages.HostLost(self.name, cause, may_return))
        if may_return:
            threading.Thread(target=self._await_return, args=[login, cause], daemon=True).start()

    def _await_return(self, old: _Login, cause: Cause) -> None:
        old.host.give_up(str(cause))  # a connection that still works would keep its leases alive
        host = SshHost(old.host.address)
        while not self._closed.wait(_AGAIN_SECONDS):
            try:
                self._clear_and_check(host, old.tags.run)
            except MachineError as error:
                _log.debug("%s is not back: %s", self.name, error)
                if _is_barred(old, host):
                    return
                host = SshHost(host.address) if isinstance(error, HostLost) else host
                continue
            with self._lock:
                if self._closed.is_set():
                    return
                self._login, self._returns = self._begin(host, Tags()), self._returns + 1
                self._login.reached = True
                self._run.post(messages.HostReturned(self.name))
            old.provider.forget()
            return

    def _clear_and_check(self, host: Host, old_tag: str) -> None:
        """After a restart, sshd answers before the engine and the driver do."""
        note = {"engine": host.engine_address()}
        reaper.remove_containers(host, old_tag, note, ours=True)
        reaper.reap_run(host, old_tag, note)
        if not drain_in(LockFolder(host).survey()):
            for vendor in {runner.vendor for runner in self._runners}:
                CardMonitor(host, VENDORS[vendor])

    def prepare(self, cell: Cell, task: Task) -> Target:
        login, returns = self._login, self._returns
        try:
            target = login.provider.prepare(cell, replace(task, new_tag=login.tags.new))
        except MachineError:
            try:
                login.host.check()
            except HostLost as lost:
                self._lose(login, lost.cause)
            raise
        return replace(target, tree=f"{target.tree} {returns}", may_return=True)

    def acquire(self, request: messages.AcquireLease, stop: threading.Event) -> Lease | None:
        return self._login.provider.acquire(request, stop)

    def post_claims(self, claims: frozenset[Claim]) -> None:
        self._login.provider.post_claims(claims)

    def survey_again(self) -> None:
        self._login.provider.survey_again()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._login.provider.close()
