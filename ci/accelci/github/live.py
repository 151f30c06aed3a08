"""Statuses that follow a run while it goes. The run only says what they should be; a thread talks to GitHub."""

import contextlib
import json
import math
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace

from accelci import events
from accelci.cleanup.exit_guard import ExitGuard
from accelci.errors import AccelciError, MachineError, PublishError
from accelci.github.client import connect
from accelci.github.publisher import Comment, comment_body
from accelci.github.standing import Standing
from accelci.github.status_writer import MOST_CELLS, StatusWriter
from accelci.github.statuses import Status, StatusContexts, Target, doubt_of, statuses_of
from accelci.model import Run, RunInfo
from accelci.report.output import standard_output
from accelci.results.fold import RunFold
from accelci.results.folder import RunFolder
from accelci.results.verdict import judge, why_not_publishable

# Actions allows 7.5 s after a cancel, and the run may take 5.5 of them.
_AFTER_CANCEL_SECONDS = 6.5
_IN_A_HURRY_SECONDS = 1.0
_DIED = "Inconclusive: accelci ended before this finished"
_MIXED = "Inconclusive: the source changed while it ran"
_CANCELLED = "Cancelled: the run was cancelled"
_SUPERSEDED = "Cancelled: a later run of this commit counts instead"
_SETTLE_SECONDS = 0.5  # a `pending` that was under way at the kill must arrive first


class LiveStatuses:
    """Owns the statuses of one run, and the thread that posts them. With `comment`, it updates our comment last."""

    def __init__(
        self, info: RunInfo, target: Target, link: str | None, standing: Callable[[], Standing], *, comment: bool
    ) -> None:
        self._client = connect(os.environ, target.repository, self._warn)
        self._target = target
        self._link = link
        self._standing = standing
        self._name = standing().name(info.workflow)
        self._contexts = StatusContexts(info, self._name)
        self._large = len(info.cells) > MOST_CELLS
        self._writer = StatusWriter(self._client, target, link, large=self._large)
        self._judges_skips = {cell.name for cell in info.cells if cell.fail_on_new_skips is not False}
        self._wants_comment = comment
        self._results = RunFold()
        self._display: events.Emit | None = None
        self._changed = threading.Condition()
        self._wanted: dict[str, Status] = {}
        self._posted: dict[str, Status] = {}
        self._comment: Comment | None = None
        self._retry_due = False  # since the last failure, so there is a reason to try again
        self._reread = False  # another run may have posted its result meanwhile
        self._withdrawn = False
        self._ended = False
        self._done = False
        self._fault: str | None = None
        self._deadline = math.inf
        self._thread = threading.Thread(target=self._work, name="statuses", daemon=True)

    def __enter__(self) -> "LiveStatuses":
        try:
            self._guard = PendingStatusGuard(self._target, self._link, large=self._large)
        except OSError as error:
            raise MachineError(f"cannot prepare to publish: {error.strerror}. Check TMPDIR.") from None
        self._thread.start()
        return self

    def beside(self, display: events.Emit) -> events.Emit:
        def both(event: events.Event) -> None:
            display(event)
            self._follow(event)

        self._display = display
        return both

    def conclude(self, run: Run, folder: RunFolder) -> None:
        self._display = None
        if why := why_not_publishable(run.info):
            self._withdraw()
            standard_output().say(f"warning: {why}")
            return
        run = judge(run, published=True)
        if self._wants_comment and self._target.pull and not run.info.selection.narrowed:
            body = comment_body(run, folder, self._target, self._link, doubt_of(run.info))
            self._comment = Comment(self._client, self._target.repository, self._target.pull, body)
        self._want(statuses_of(run, self._name))

    def __exit__(self, *_: object) -> None:
        self._display = None
        with self._changed:
            self._close_pending(_DIED)
            self._ended = True
            self._changed.notify_all()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._set_deadline(_IN_A_HURRY_SECONDS))
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(0.05)
        done = self._done
        self._guard.close(dismissed=done)
        output = standard_output()
        if not done:
            output.say("The last statuses are not posted yet. They follow in the background.")
        elif self._fault:
            output.say(f"warning: {self._fault} No result is lost: publish the run with `accelci publish`.")
        elif self._posted and not self._withdrawn:
            output.say(f"Published to {self._target}.")
        output.finish(hurry=self._deadline < math.inf)

    def _follow(self, event: events.Event) -> None:
        self._results(event)
        match event:
            case events.RunStarted():
                self._want([*self._contexts.pending(), *self._contexts.left_out()])
            case events.SourceChanged():
                self._withdraw()
            case events.CellFinished() if not self._withdrawn:
                result = self._results.cell(event.cell, published=True)
                # A skip can turn it red once the run is compared.
                undecided = event.cell in self._judges_skips and any(test.outcome == "skipped" for test in result.tests)
                if result.verdict != "passed" or not undecided:
                    self._want(filter(None, [self._contexts.of_result(result)]))
            case events.PassedOver(reason="cancelled"):
                self._cancel(_AFTER_CANCEL_SECONDS)
            case events.RunFinished(signal=int()):
                self._cancel(_IN_A_HURRY_SECONDS)

    def _withdraw(self) -> None:
        """Also the passes that are posted: the change may have come a moment before it was seen."""
        with self._changed:
            self._withdrawn = True
            standing = [status for status in self._wanted.values() if status.state in ("pending", "success")]
            self._want(replace(status, state="error", description=_MIXED, provisional=False) for status in standing)

    def _cancel(self, seconds: float) -> None:
        """At the first sign, while the workers are still being stopped."""
        self._set_deadline(seconds)
        self._close_pending(_CANCELLED)

    def _set_deadline(self, seconds: float) -> None:
        self._client.paced = False
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _close_pending(self, description: str) -> None:
        with self._changed:
            still_open = [status for status in self._wanted.values() if status.state == "pending"]
            self._reread = self._reread or bool(still_open)
            self._want(replace(status, state="error", description=description) for status in still_open)

    def _want(self, statuses: Iterable[Status]) -> None:
        with self._changed:
            for status in statuses:
                if self._wanted.get(status.context) != status:
                    self._wanted[status.context] = status
                    closed = replace(status, state="error", description=_DIED)
                    self._guard.owe(status.context, closed if status.state == "pending" else status)
                    self._retry_due = True
            self._changed.notify_all()

    def _order(self, status: Status) -> tuple[bool, bool]:
        """The overall one first. What still looks open or green comes before a better wording."""
        reworded = status.context in self._posted and self._posted[status.context].state == status.state
        return not status.overall, reworded

    def _work(self) -> None:
        last_round = False
        while not last_round:
            with self._changed:
                self._changed.wait_for(lambda: self._retry_due or self._ended)
                self._retry_due, last_round = False, self._ended
            try:
                self._post_due()
                self._fault = None
                if last_round and self._comment:
                    standard_output().say(self._comment.post(create=False))
            except PublishError as error:
                first, self._fault = self._fault is None, f"cannot publish to {self._target}: {error}"
                if first and self._display:
                    self._warn(f"{self._fault} The run goes on.")
        self._done = True

    def _post_due(self) -> None:
        while True:
            with self._changed:
                self._writer.stale |= self._reread
                self._reread = False
                due = (each for each in self._wanted.values() if self._posted.get(each.context) != each)
                if (status := min(due, key=self._order, default=None)) is None:
                    return
            # If this fails, GitHub may hold either.
            self._posted.pop(status.context, None)
            if status.overall and not status.provisional and self._standing().superseded_by:
                self._writer.stale, self._comment = True, None
                self._writer.post(replace(status, state="error", description=_SUPERSEDED, provisional=True))
            else:
                self._writer.post(status)
            with self._changed:
                self._posted[status.context] = status
                if status.state != "pending" and self._wanted[status.context] == status:
                    self._guard.owe(status.context, None)

    def _warn(self, text: str) -> None:
        """Through the run's display while there is one, since that may own the terminal."""
        if display := self._display:
            display(events.Notice(level="warning", text=text))
        else:
            standard_output().say(f"warning: {text}")


class PendingStatusGuard:
    """Owns a nameless file of the statuses still to post, and the process that posts them if accelci ends first.

    So none stays pending, even after a SIGKILL.
    """

    def __init__(self, target: Target, link: str | None, *, large: bool) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - it lives until close()
        descriptor = self._file.fileno()
        args = (str(descriptor), target.repository, target.commit, link or "", "large" if large else "")
        self._guard = ExitGuard(__name__, *args, pass_fds=[descriptor])

    def owe(self, context: str, status: Status | None) -> None:
        """With None, nothing is left to post for that context."""
        with contextlib.suppress(OSError, ValueError):  # a full disk must not cost the run
            self._file.write(f"{json.dumps([context, status and asdict(status)])}\n".encode())

    def close(self, *, dismissed: bool) -> None:
        """One that is not dismissed starts when this process has ended, and can send nothing more."""
        self._file.close()
        if dismissed:
            self._guard.dismiss()


def _post_after_exit(descriptor: str, repository: str, commit: str, link: str, large: str) -> None:
    time.sleep(_SETTLE_SECONDS)
    latest = {}
    with open(int(descriptor), "rb") as file:
        file.seek(0)
        for line in file:
            with contextlib.suppress(ValueError):  # torn by the kill
                context, status = json.loads(line)
                latest[context] = status
    owed = [Status(**status) for status in latest.values() if status]
    with contextlib.suppress(AccelciError):
        client = connect(os.environ, repository, print)
        client.paced = False
        writer = StatusWriter(client, Target(repository=repository, commit=commit), link or None, large=bool(large))
        for status in sorted(owed, key=lambda each: (not each.overall, each.state == "success")):
            writer.post(status)


if __name__ == "__main__":
    _post_after_exit(*sys.argv[1:])
