"""A lease's part in its cell's session: a worker's link to it, or the thread that serves its controller."""

import base64
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from accelci.agent.wire import Message
from accelci.backends.git_data import tracked
from accelci.dispatch import messages
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.providers.base import Lease
from accelci.dispatch.recording import Recording
from accelci.errors import MachineError
from accelci.model import CodeCoverage
from accelci.protocol.client import AgentClient
from accelci.results.folder import replacing
from accelci.suites.session import Controller, Identity

_OUTPUT_BYTES = 64 * 1024  # of a test, in the project's own reports
_ENTRIES_AT_ONCE = 200
_LOOK_SECONDS = 0.2


class LeaseSession:
    """Owns the names of one lease's processes, and the way of their outputs. See `suites.session.SessionLink`."""

    agent: AgentClient

    def __init__(self, start: messages.StartWorker, lease: Lease, mailbox: Mailbox, recording: Recording) -> None:
        self.identity: Identity | None = start.identity
        self.contained = lease.launcher.contained
        self._id, self._trusted = start.lease, start.trusted
        self._lease, self._mailbox, self._recording = lease, mailbox, recording
        self._nodes = itertools.count()
        self._lacks_files = self.contained

    def new_node(self) -> str:
        return f"{self._id.number}.{next(self._nodes)}"

    def join(self, entry: Message) -> Message:
        joining = messages.SessionJoining(self._id, {**entry, "lacks_files": self._lacks_files})
        told = self._mailbox.ask(joining, messages.SessionJoined, self.agent).told
        self._lacks_files = False
        return {"earlier": self._with_output(told["earlier"])} if "earlier" in told else told

    def tell(self, entry: Message) -> None:
        self._mailbox.post(messages.SessionTold(self._id, entry))

    def stop(self, why: str) -> None:
        self._mailbox.post(messages.SessionStopped(self._id, why))

    def _with_output(self, entries: Sequence[Message]) -> list[Message]:
        tail = self._recording.folder.log_tail
        return [{**each, "output": tail(each["log"], _OUTPUT_BYTES)} if each.get("log") else each for each in entries]

    # The controller.

    def serve(self, controller: Controller) -> str | None:
        """Until the session has ended. Returns why the controller did not start, if it did not."""
        if not controller.start():
            return controller.last_words
        self._mailbox.post(messages.ControllerReady(self._id))
        while controller.is_alive():
            commands = self._mailbox.take(_LOOK_SECONDS)
            entries = [
                entry for told in commands if isinstance(told, messages.TellController) for entry in told.entries
            ]
            for batch in _batches(entries):
                if (answers := controller.tell(self._with_output(batch))) is None:
                    return None
                if answers:
                    self._mailbox.post(messages.ControllerAnswered(self._id, dict(answers)))
            if ends := [command for command in commands if isinstance(command, messages.EndSession)]:
                controller.end(reports=ends[0].reports, cut_short=ends[0].cut_short)
                break
        return None

    # Outputs. Their names come from where the code under test runs.

    def keep(self, ended: Message) -> None:
        outputs = ended.get("outputs") or {}
        files = {name: base64.b64decode(text) for name, text in outputs.get("files", {}).items() if _is_inside(name)}
        try:
            self._keep_in_run_folder(files)
        except OSError as error:
            raise MachineError(f"cannot keep the outputs of pytest's plugins: {error.strerror}") from None
        if self._trusted and files and (self.contained or self._lease.target.workspace != Path("/")):
            self._copy_to_checkout(files)
        if left_out := ended.get("left_out") or outputs.get("left_out"):
            self._warn(f"the outputs of pytest's plugins are too large, so {left_out[0]} is not kept. Use `artifacts`.")
        if measured := ended.get("coverage"):
            missed = {name: (count, lines) for name, (count, lines) in measured["files"].items()}
            coverage = CodeCoverage(target=measured["target"], precision=measured["precision"], files=missed)
            self._mailbox.post(messages.CoverageMeasured(self._id, coverage))

    def _keep_in_run_folder(self, files: Mapping[str, bytes]) -> None:
        recording = self._recording
        top = recording.folder.outputs(self._id.cell) / recording.run_id
        for name, content in files.items():
            with recording.artifacts.draft() as draft:
                draft.write_bytes(content)
                if withheld := recording.folder.write_artifact(top, name, draft)[1]:
                    self._warn(withheld)

    def _copy_to_checkout(self, files: Mapping[str, bytes]) -> None:
        """Where plain pytest would have written them. No file that git tracks is replaced, and no link is followed."""
        target = self._lease.target
        source = (Path("/") / target.cell.suite.source.relative_to(target.workspace)).resolve()
        theirs = tracked(source, source)
        for path, content in ((source / name, content) for name, content in files.items()):
            if path not in theirs and path.resolve() == path:
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with replacing(path) as file:
                        file.write(content)
                    self._recording.note_output(path)
                except OSError as error:
                    self._warn(f"cannot write {path}: {error.strerror}. The run's folder has it in `outputs`.")

    def _warn(self, text: str) -> None:
        self._mailbox.post(messages.Noticed("warning", f"{self._id.cell}: {text}"))


def _is_inside(name: str) -> bool:
    return not os.path.isabs(name) and {"..", ".git"}.isdisjoint(name.split("/"))


def _batches(entries: Sequence[Message]) -> Iterator[list[Message]]:
    """A process's last entry may hold many files, so it ends a batch."""
    batch: list[Message] = []
    for entry in entries:
        batch.append(entry)
        if len(batch) == _ENTRIES_AT_ONCE or entry["op"] == "down":
            yield batch
            batch = []
    if batch:
        yield batch
