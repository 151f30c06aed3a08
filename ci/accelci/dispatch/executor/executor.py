"""Carries out the loop's commands. Whatever can wait runs in a thread, which reports with messages."""

import logging
import queue
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from accelci import events
from accelci.backends.base import StepError, Task
from accelci.causes import Cause
from accelci.dispatch import messages
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.executor.node import NodeMailbox, NodeRun
from accelci.dispatch.executor.stack_server import serve_stacks
from accelci.dispatch.executor.steps import resolve_needs
from accelci.dispatch.executor.worker import WorkerRun, exit_reason_of
from accelci.dispatch.messages import ExitReason, LeaseId
from accelci.dispatch.options import Options
from accelci.dispatch.providers.base import RunContext, SharedProvider, Tags
from accelci.dispatch.providers.registry import providers_by_cell
from accelci.dispatch.recording import Recording
from accelci.dispatch.targets import Target
from accelci.errors import MachineError
from accelci.masking.mask import MASK
from accelci.plan.cells import Cell, Plan
from accelci.protocol.client import Stopped
from accelci.results.folder import REPORTS

_log = logging.getLogger(__name__)

_PREPARED_AT_ONCE = 32  # cells on one host: each may have several files and processes open


class Executor:
    """Owns the providers of a run, its threads, and the inbox in which their messages wait for the loop."""

    def __init__(self, run_id: str, plan: Plan, options: Options, recording: Recording) -> None:
        """Raises UsageError."""
        self._recording, self._tags = recording, Tags()
        self._inbox: queue.SimpleQueue[messages.Message | BaseException] = queue.SimpleQueue()
        self._post: Callable[[messages.Message], None] = self._inbox.put
        folders = [recording.folder.path.resolve(), REPORTS.resolve()]
        run = RunContext(id=run_id, plan=plan, options=options, tags=self._tags, run_folders=folders, post=self._post)
        by_cell = providers_by_cell(run)
        self.run_tag = self._tags.run
        self.hosts_of = {cell: [provider.name for provider in providers] for cell, providers in by_cell.items()}
        self._providers = {provider.name: provider for providers in by_cell.values() for provider in providers}
        self._turns_to_prepare = {host: threading.Semaphore(_PREPARED_AT_ONCE) for host in self._providers}
        self._closing = False
        self._stop_preparing: defaultdict[str, threading.Event] = defaultdict(threading.Event)  # by cell
        self._mailboxes: weakref.WeakValueDictionary[LeaseId, Mailbox] = weakref.WeakValueDictionary()
        self._workers: dict[LeaseId, WorkerRun] = {}
        self._terminal, self._base_for = options.terminal, options.base_for
        for cell, offer in options.base.cells.items() if options.base else ():
            offer.add_done_callback(
                partial(lambda cell, done: self._post(messages.BaseOffered(cell, done.result())), cell)
            )
        self._in_thread(partial(serve_stacks, run_id, lambda: self._workers.copy().values()))

    def receive(self, timeout: float) -> messages.Message:
        """The next message, or a tick. A bug in a thread is raised here, or the loop would wait for it for ever."""
        try:
            message = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return messages.Tick()
        if not isinstance(message, BaseException):
            return message
        if not self._closing:
            raise message
        _log.error("a thread failed as the run was closing", exc_info=message)  # the results must still be kept
        return messages.Tick()

    def execute(self, command: messages.Command) -> None:
        match command:
            case messages.Emit(event):
                self._recording.emit(event)
            case messages.AcquireLease(lease):
                mailbox = self._mailboxes[lease] = (NodeMailbox if command.node else Mailbox)(lease, self._post)
                self._in_thread(partial(self._hold_lease, command, mailbox))
            case messages.LeaseCommand(lease):
                if open_mailbox := self._mailboxes.get(lease):  # it goes with its thread
                    open_mailbox.deliver(command)
            case messages.PrepareCell(cell, host):
                self._in_thread(partial(self._prepare, cell, host, self._stop_preparing[cell.name]))
            case messages.StopPreparing(name):
                self._stop_preparing[name].set()
            case messages.ResolveNeeds():
                self._post(resolve_needs(self._recording, command))
            case messages.PostClaims(host, claims) if isinstance(shared := self._providers[host], SharedProvider):
                shared.post_claims(claims)
            case messages.SurveyHost(host) if isinstance(shared := self._providers[host], SharedProvider):
                shared.survey_again()
            case messages.OfferBase(name, base) if self._base_for:
                self._base_for.offer(name, base)
            case messages.CloseProviders():
                self._closing = True
                self._in_thread(self._close_providers)

    def _in_thread(self, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as bug:
                self._inbox.put(bug)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _prepare(self, cell: Cell, host: str, stop: threading.Event) -> None:
        def emit(event: events.Event) -> None:
            self._post(messages.Reported(event))

        task = Task(stop=stop, emit=emit, new_tag=self._tags.new, hide=MASK.add)
        result: Target | Cause | events.StepFailed | None
        try:
            with self._turns_to_prepare[host]:
                task.pause(0)
                result = self._providers[host].prepare(cell, task)
        except StepError as error:
            log = self._recording.keep_log(cell.name, error.step, error.output)
            result = events.StepFailed(
                cell=cell.name, step=error.step, attempt=replace(error.attempt, host=host, log=log)
            )
        except MachineError as error:
            result = error.cause
        except Stopped:
            result = None
        self._post(messages.CellPrepared(cell.name, host, result))

    def _hold_lease(self, request: messages.AcquireLease, mailbox: Mailbox) -> None:
        """The whole life of one lease."""
        try:
            if mailbox.stop.wait(request.delay):
                raise Stopped
            lease = self._providers[request.target.host].acquire(request, mailbox.stop)
        except Stopped:
            return self._post(messages.LeaseDenied(request.lease, ExitReason.STOPPED))
        except MachineError as error:
            return self._post(messages.LeaseDenied(request.lease, exit_reason_of(error), error.cause))
        if lease is None:
            return self._post(messages.LeaseDenied(request.lease, ExitReason.REFUSED))
        try:
            self._post(messages.LeaseGranted(request.lease, lease.node, tuple(device.id for device in lease.devices)))
            while start := mailbox.next_worker():
                worker = self._workers[request.lease] = (NodeRun if start.node else WorkerRun)(
                    start, lease, mailbox, self._recording, self._terminal
                )
                self._post(worker.run())
        finally:
            self._workers.pop(request.lease, None)
            lease.release()
        return self._post(messages.LeaseReleased(request.lease))

    def _close_providers(self) -> None:
        """A slow host does not keep the others waiting."""
        if self._base_for:
            self._base_for.released.wait()
        for thread in [self._in_thread(provider.close) for provider in self._providers.values()]:
            thread.join()
        self._post(messages.ProvidersClosed())
