"""accelci's end of the agent protocol. It is the same for every backend, which only supplies the byte stream."""

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from accelci import agent
from accelci.agent import wire
from accelci.agent.wire import Message
from accelci.errors import MachineError

_Frame = tuple[Message, bytes]

LEASE_VARIABLE = "ACCELCI_LEASE"

_ASIDE = ("pong", "live", "sample", "link_lost")  # frames that no wait is for
_POLL_SECONDS = 0.1
_START_SECONDS = 120.0
_BOOT = f"""\
import json, os, sys, tempfile
if sys.version_info < (3, 8): sys.exit("accelci needs Python 3.8 or newer here, and found " + sys.version.split()[0])
sources = json.loads(sys.stdin.buffer.readline())
scratch = os.path.join(tempfile.gettempdir(), "accelci-" + os.environ["{LEASE_VARIABLE}"])
os.mkdir(scratch, 0o700)
for name, text in sources.items():
    path = os.path.join(scratch, ".agent", "accelci_agent", name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file: file.write(text)
sys.path.insert(0, os.path.join(scratch, ".agent"))
from accelci_agent.guard import main
main(scratch)
"""
AGENT_ARGUMENTS = ("-I", "-S", "-c", _BOOT)


class Channel(Protocol):
    """The standard input and output of `python AGENT_ARGUMENTS`, started with LEASE_VARIABLE set."""

    def read(self, timeout: float) -> bytes | None:
        """None where nothing came in time, and no bytes at the end."""

    def write(self, data: bytes) -> None: ...

    def last_words(self) -> str:
        """The end of its standard error."""

    def close(self) -> str | None:
        """Ends the agent and all that it started. Returns what would not end, if anything."""


class Stopped(Exception):
    """The run wants this work to stop now."""


class AgentLost(MachineError):
    """The agent has vanished, or does not answer."""


@dataclass(frozen=True, kw_only=True)
class Exit:
    """How a job ended. By now its whole tree is gone."""

    status: int | None  # negative for a signal; None where accelci killed it
    output: bytes = b""
    unstarted: str | None = None  # why it could not be started
    out_of_memory: bool = False
    leaks: Sequence[Sequence[str]] = ()  # pairs: the test that started a process, if known, and the process


class JobMessage(NamedTuple):
    """What a process of the running job has said, with the output that belongs to it."""

    pid: int  # 0 where the agent itself says it
    body: Message
    output: bytes


class Entry(NamedTuple):
    """A file, a link or a folder, where the agent runs."""

    mode: int
    modified: int  # both times are in nanoseconds
    changed: int
    link: str | None  # relative to its own folder


@cache
def _agent_sources() -> bytes:
    folder = Path(agent.__file__).parent
    sources = {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in folder.rglob("*.py")}
    return json.dumps(sources).encode() + b"\n"


def _as_made(local: Path, remote: Path, mode: int | None) -> wire.Message:
    status = local.stat()
    mode = (status.st_mode if mode is None else mode) & 0o777
    return {"op": "put", "path": str(remote), "mode": mode, "modified": status.st_mtime_ns}


class AgentClient:
    """Used by one thread. Every wait raises Stopped once `stop` is set, and AgentLost if the agent is gone."""

    def __init__(self, channel: Channel, stop: threading.Event) -> None:
        self._channel = channel
        self._stop = stop
        self._frames = wire.Unpacker()
        self._set_aside: deque[_Frame] = deque()
        self._pinged = self._heard = time.monotonic()
        self._samples_wanted: deque[Future[list[Message]]] = deque()  # any thread may add one
        self._samples_asked: deque[Future[list[Message]]] = deque()
        self.on_live_output: Callable[[Message, bytes], None] = lambda about, output: None
        self.is_time_up: Callable[[], bool] = lambda: False  # ends a wait for the job before its deadline
        self.on_stacks: Callable[[list[Message]], None] = lambda processes: None
        self.lost_links: list[tuple[int, str]] = []  # to other nodes: the rank of each, and why
        self._env: Mapping[str, str] = {}  # of the latest job, as the agent remembers
        self.busy = False
        self.keeping = False  # whether any job's processes were kept
        self.survivors: list[str] = []  # processes of the last job that could not be killed
        self._write(_agent_sources())
        self._await_greeting()
        hello = self._await("hello")[0]
        self.environ: dict[str, str] = hello["environ"]
        self.folder: str = hello["folder"]  # holds the package `accelci_agent`

    def _lost(self, what: str) -> AgentLost:
        words = self._channel.last_words().strip()
        return AgentLost(f"{what}: {words}" if words else what)

    def _write(self, data: bytes) -> None:
        try:
            self._channel.write(data)
        except OSError:
            raise self._lost("the worker vanished") from None

    def _read(self, timeout: float) -> bytes:
        if self._stop.is_set():
            raise Stopped
        data = self._channel.read(min(timeout, _POLL_SECONDS))
        if data == b"":
            raise self._lost("the worker vanished")
        return data or b""

    def _await_greeting(self) -> None:
        seen = b""
        while wire.GREETING not in seen:
            if time.monotonic() - self._heard > _START_SECONDS:
                raise self._lost(f"the worker did not answer within {_START_SECONDS:.0f} s")
            seen = seen[-len(wire.GREETING) :] + self._read(_POLL_SECONDS)
        self._heard = time.monotonic()
        self._frames.feed(seen.partition(wire.GREETING)[2])

    def send(self, message: Message, payload: bytes = b"") -> None:
        self._write(wire.pack(message, payload))

    def _next(self, deadline: float | None) -> _Frame | None:
        while True:
            now = time.monotonic()
            if now - self._pinged > wire.PING_SECONDS:
                self._pinged = now
                self.send({"op": "ping"})
            if self._samples_wanted:
                self._samples_asked.append(self._samples_wanted.popleft())
                self.send({"op": "sample"})
            try:
                frame = self._frames.pop()
            except ValueError as error:
                raise self._lost(f"the worker's stream is damaged ({error})") from None
            if frame:
                if frame[0]["op"] not in _ASIDE:
                    return frame
                self._take_aside(*frame)
            elif data := self._read(_POLL_SECONDS if deadline is None else max(0.0, deadline - now)):
                self._heard = time.monotonic()
                self._frames.feed(data)
            elif now - self._heard > wire.SILENCE_SECONDS:
                raise self._lost(f"the worker was silent for {wire.SILENCE_SECONDS:.0f} s")
            elif deadline is not None and (now >= deadline or self.is_time_up()):
                return None

    def _take_aside(self, message: Message, payload: bytes) -> None:
        if message["op"] == "live":
            self.on_live_output(message, payload)
        elif message["op"] == "sample" and self._samples_asked:
            self._samples_asked.popleft().set_result(message["processes"])
        elif message["op"] == "link_lost":
            self.lost_links.append((message["rank"], message["why"]))

    def sample_stacks(self) -> Future[list[Message]]:
        """From any thread. Like `stacks`, but it leaves out a process that would have to die for it."""
        self._samples_wanted.append(answer := Future[list[Message]]())
        return answer

    def receive(self, deadline: float | None) -> JobMessage | Exit | None:
        """The running job's next message or its exit, or None once the monotonic clock has passed `deadline`."""
        frame = self._set_aside.popleft() if self._set_aside else self._next(deadline)
        if frame is None:
            return None
        message, output = frame
        if message["op"] != "exited":
            return JobMessage(message.get("pid", 0), message.get("body", message), output)
        del message["op"]
        self.busy, self.survivors = False, message.pop("survivors", [])
        return Exit(**message, output=output)

    def await_exit(self) -> tuple[Exit, list[JobMessage]]:
        """Also returns the messages that came before it."""
        earlier = []
        while isinstance(received := self.receive(None), JobMessage):
            earlier.append(received)
        assert received
        return received, earlier

    def keep_alive(self) -> bool:
        """For a job that is left waiting. Returns whether it has said anything."""
        self._set_aside += filter(None, [self._next(0.0)])
        return bool(self._set_aside)

    def _await(self, *ops: str) -> _Frame:
        while True:
            frame = self._next(None)
            assert frame
            if "error" in frame[0]:  # only a request for files or links can fail
                raise OSError(frame[0]["error"])
            if frame[0]["op"] in ops:
                return frame
            self._set_aside.append(frame)

    def spawn(self, argv: Sequence[str], *, cwd: Path | str, env: Mapping[str, str], **options: object) -> None:
        """Starts the one job. It runs until `receive` returns its exit."""
        self.busy = True
        # Sending the same variables for each short test would cost much of its time.
        changed = {} if env == self._env else {"env": dict(env)}
        self._env = changed.get("env", self._env)
        self.send({"op": "spawn", "argv": list(argv), "cwd": str(cwd), **changed, **options})

    def tell(self, pid: int, body: Message) -> None:
        self.send({"op": "tell", "pid": pid, "body": body})

    def stacks(self) -> list[Message]:
        self.send({"op": "stacks"})
        processes: list[Message] = self._await("stacks")[0]["processes"]
        self.on_stacks(processes)
        return processes

    def listen(self, interface: str | None, ports: range, own_ports: range) -> Message:
        """For other nodes. Returns its `interface`, `address` and own `port`, and which of `ports` are `free`."""
        self.send({"op": "listen", "interface": interface, "ports": [*ports], "own_ports": [*own_ports]})
        return self._await("done")[0]

    def reach(self, peers: Sequence[tuple[int, str, int]], *, first: bool) -> list[tuple[int, str]]:
        """Each has a rank, an address and a port. Returns the rank of each that it cannot reach, and why."""
        self.send({"op": "reach", "peers": peers, "first": first})
        return [(rank, why) for rank, why in self._await("done")[0]["unreached"]]

    def kill(self) -> tuple[Exit, list[JobMessage]]:
        """Ends the job. Also returns the messages that were still on their way."""
        self.send({"op": "kill"})
        return self.await_exit()

    def keep(self) -> Exit:
        """Takes the job as ended, but lets its processes run until `end_kept`. Its first must adopt orphans."""
        self.keeping = True
        self.send({"op": "keep"})
        return self.await_exit()[0]

    def end_kept(self) -> list[str]:
        """Returns those that were still running."""
        self.send({"op": "end_kept"})
        left: list[str] = self._await("done")[0]["left"]
        return left

    def outlast_stop(self, seconds: float) -> None:
        """After Stopped, allows a little longer to fetch what the job had printed."""
        self._stop = threading.Event()
        timer = threading.Timer(seconds, self._stop.set)
        timer.daemon = True
        timer.start()

    def list_files(self, root: Path, patterns: Sequence[str]) -> dict[str, list[int]]:
        """The mode, size, ctime (ns) and mtime (s) of each file that the globs match, by its path below `root`."""
        self.send({"op": "list", "root": str(root), "patterns": list(patterns)})
        files: dict[str, list[int]] = self._await("done")[0]["files"]
        return files

    def survey(self, root: Path, patterns: Sequence[str]) -> dict[str, dict[str, Entry]]:
        """What each glob matches, and the folders that hold it, by their paths below `root`."""
        self.send({"op": "survey", "root": str(root), "patterns": list(patterns)})
        matches = self._await("done")[0]["matches"]
        return {glob: {name: Entry(*entry) for name, entry in found.items()} for glob, found in matches.items()}

    def get(self, remote: Path, local: Path) -> None:
        self.send({"op": "get", "path": str(remote)})
        local.parent.mkdir(parents=True, exist_ok=True)
        with local.open("wb") as file:
            while (frame := self._await("chunk", "done"))[0]["op"] == "chunk":
                file.write(frame[1])

    def put(self, local: Path, remote: Path, mode: int | None = None) -> None:
        """A file, with its time and by default its mode."""
        request = _as_made(local, remote, mode)
        with local.open("rb") as file:
            for chunk in itertools.chain(iter(lambda: file.read(wire.CHUNK_BYTES), b""), [b""]):  # no bytes end it
                self.send(request, chunk)
                self._await("done")

    def put_link(self, target: str, remote: Path, modified: int) -> None:
        self.send({"op": "put", "path": str(remote), "link": target, "modified": modified})
        self._await("done")

    def put_folder(self, remote: Path) -> None:
        """It can then be filled, even if it was there and read-only."""
        self.send({"op": "put", "path": str(remote), "folder": True})
        self._await("done")

    def finish_folder(self, local: Path, remote: Path, mode: int | None = None) -> None:
        """Once it is filled, it gets the time of `local` and by default its mode."""
        self.send({**_as_made(local, remote, mode), "folder": True})
        self._await("done")
