"""Host-wide leases, and claims on what is leased. `locks.sh` does the work on the host."""

import contextlib
import getpass
import json
import os
import re
import secrets
import socket
import subprocess
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from accelci.agent.wire import Message
from accelci.errors import MachineError
from accelci.hosts.base import ANSWER_SECONDS, Host, NoAnswer, kill, lines_of

_T = TypeVar("_T")

RecordKind = Literal["leases", "claims"]

_SCRIPT = Path(__file__).with_suffix(".sh").read_text()
_HEARTBEAT_TIMEOUT_SECONDS = 25  # longer than an agent's, so that its processes end before its lease does
_TAG = re.compile(r"(?:leases|claims)/[0-9a-f]{12}(?:-\d+)?|quarantine/[\w.-]+:\d+|leases/drain")
_DEVICE = re.compile(r"(?!ports:|lock:)[\w.-]+:\d+(?:/.*)?")
_FIRST_PORT, _PORTS_IN_BLOCK, _BLOCKS = 20000, 64, 80  # below the ephemeral range, and the frameworks' defaults


def new_run_tag() -> str:
    return secrets.token_hex(6)


def user_on(host: Host) -> str:
    """Who this process is, as the records on that host name it."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}" if host.remote else user


def random_port_block() -> int:
    return secrets.randbelow(_BLOCKS)


def ports_of(block: int) -> range:
    first = _FIRST_PORT + _PORTS_IN_BLOCK * block
    return range(first, first + _PORTS_IN_BLOCK)


@dataclass(frozen=True, kw_only=True)
class Record:
    """A run, a lease, a claim, a quarantine or a drain, as read from the lock folder. Any user can write one."""

    kind: str
    tag: str
    alive: bool  # whether its holder is; the processes of a dead one may still be
    resources: frozenset[str]
    note: Message

    @property
    def holder(self) -> str:
        who = {key: self.note.get(key, "?") for key in ("cell", "run", "user", "pid")}
        holder = "{cell} of run {run} ({user}, pid {pid})".format_map(who)
        if until := self.reserved_until:
            holder += f", until {time.strftime('%Y-%m-%d %H:%M', time.localtime(until))}: {self.note.get('reason')}"
        return holder

    @property
    def is_run(self) -> bool:
        return self.kind == "leases" and "-" not in self.tag

    @staticmethod
    def is_device(resource: str) -> bool:
        return bool(_DEVICE.fullmatch(resource))

    @property
    def devices(self) -> list[str]:
        return sorted(filter(self.is_device, self.resources))

    @property
    def reserved_until(self) -> float | None:
        since, seconds = self.moment("since"), self.moment("for_seconds")
        return since + seconds if since and seconds else None

    def field(self, name: str, form: type[_T]) -> _T | None:
        return value if isinstance(value := self.note.get(name), form) else None

    def moment(self, name: str) -> float | None:
        return value if isinstance(value := self.note.get(name), int | float) and 0 < value < 1e11 else None


class RecordHolder:
    """Owns the process that keeps one record alive, as long as it gets heartbeats."""

    def __init__(self, holder: "subprocess.Popen[bytes]", tag: str, resources: Collection[str], block: str) -> None:
        self._holder, self.tag, self.resources = holder, tag, frozenset(resources)
        self._writing = threading.Lock()
        self.ports = ports_of(int(block)) if block.isdigit() else range(_PORTS_IN_BLOCK)

    def _say(self, line: str) -> None:
        assert self._holder.stdin
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._holder.stdin.write(f"{line}\n".encode())

    @property
    def alive(self) -> bool:
        return self._holder.poll() is None

    def beat(self) -> None:
        self._say("")

    def add_note(self, note: Message) -> None:
        self._say(json.dumps(note))

    def release(self) -> None:
        self._say("release")
        self.abandon()

    def abandon(self) -> None:
        """Leaves the record dead, so that what it names stays withheld until someone has ended its processes."""
        with self._writing, contextlib.suppress(subprocess.TimeoutExpired):  # it ends when its folder answers again
            self._holder.communicate(timeout=ANSWER_SECONDS)


class LockFolder:
    """Reads and writes the records in one host's lock folder."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def _trouble(self, said: str) -> MachineError:
        self._host.check()
        return MachineError(
            f"the lock folder of {self._host.name} cannot be used: {said.strip()}. "
            "Every user must be able to write to it; ACCELCI_LOCKS moves it."
        )

    def _stuck(self) -> MachineError:
        """What was asked may still be done later, so nothing is known of this run's records."""
        return self._host.give_up(f"the lock folder of {self._host.name} gave no answer in {ANSWER_SECONDS} s")

    def _run(self, *args: str) -> str:
        try:
            status, output = self._host.call(_SCRIPT, args)
        except NoAnswer:
            raise self._stuck() from None
        if status:
            raise self._trouble(output)
        return output

    def hold(
        self,
        kind: RecordKind,
        tag: str,
        resources: Collection[str],
        note: Message,
        *,
        whole_run: bool = False,
        ports: bool = True,
    ) -> RecordHolder | None:
        """All or nothing: None where another lease has any of them. A lease gets ports, unless it extends another.

        The record of a `whole_run` holds nothing. It lives as long as this process, even a suspended one,
        but on another host it needs heartbeats too: there, a lost link looks no different.
        """
        ports &= kind == "leases" and not whole_run and "extends" not in note
        block = str(random_port_block()) if ports else "-"
        timeout = "0" if whole_run and not self._host.remote else str(_HEARTBEAT_TIMEOUT_SECONDS)
        request = ["hold", kind, tag, timeout, block, json.dumps(note), *sorted(resources)]
        holder = self._host.shell(_SCRIPT, request, lasting=True)
        try:
            answer = next(lines_of(holder, ANSWER_SECONDS))
            if answer.startswith(b"held "):
                return RecordHolder(holder, tag, resources, answer.split()[1].decode())
            answer += holder.communicate(timeout=ANSWER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            kill(holder)
            raise self._stuck() from None
        if answer != b"refused\n":
            raise self._trouble(answer.decode(errors="replace"))
        return None

    def survey(self, but_run: str = "-") -> list[Record]:
        records = []
        for line in self._run("survey", but_run).splitlines():
            name, state, resources, *notes = [*line.split("\t"), "", ""]
            if _TAG.fullmatch(name):
                kind, tag = name.split("/")
                kind, held = ("drain", frozenset[str]()) if tag == "drain" else (kind, frozenset(resources.split()))
                alive = state == "live" or kind in ("quarantine", "drain")
                records.append(Record(kind=kind, tag=tag, alive=alive, resources=held, note=_merged(notes)))
        return records

    def put(self, kind: str, tag: str, note: Message) -> None:
        self._run("put", kind, tag, json.dumps(note))

    def swap(self, kind: str, tag: str, old: Message | None, new: Message | None) -> bool:
        """Does nothing unless the record is still `old`. None stands for no record."""
        return self._run("swap", kind, tag, *(json.dumps(note) if note else "" for note in (old, new))) != "refused\n"

    def forget(self, kind: str, tag: str) -> None:
        self._run("forget", kind, tag)

    def drain(self, note: Message) -> None:
        self._run("drain", json.dumps(note))

    def add_to_run(self, tag: str, note: Message) -> bool:
        """False where the record is another user's."""
        return self._run("add_to_run", tag, json.dumps(note)) != "refused\n"

    def log_usage(self, entries: Collection[Message]) -> None:
        self._run("log_usage", str(int(time.time() // 86400)), *map(json.dumps, entries))

    def usage(self) -> list[Message]:
        return [_merged([line]) for line in self._run("usage").splitlines()]


def _merged(notes: list[str]) -> Message:
    merged: Message = {}
    for note in notes:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            merged.update(json.loads(note))
    return merged
