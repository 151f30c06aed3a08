"""How a job ends: waiting for it, its exit in words, and its stacks if it hangs, with the odd rank out first."""

import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from accelci.agent.wire import Message, clip
from accelci.masking.mask import MASK
from accelci.model import Attempt
from accelci.protocol.client import AgentClient, Exit, JobMessage

# Waiting looks alike in all of these, so the place that matters is the caller's.
_LIBRARY_FILE = re.compile(
    r"^<frozen |/python3\.\d+t?/(?!(site|dist)-packages/)|/(_pytest|pluggy|accelci_agent|execnet)/"
)
_OUR_PYTEST = re.compile(r".* -m accelci_agent\.pytest .*")
_RUNNER_FILE = re.compile(r"/(_pytest|pluggy|pytest|accelci_agent|execnet|xdist)/|^<frozen runpy>|/runpy\.py$")
_STACKS_BYTES = 128 * 1024
_FATAL = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGKILL, signal.SIGTERM}
_SHELL_FOUND_NO_PROGRAM = {126, 127}
_ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


@dataclass(frozen=True)
class Hang:
    """Where a job stood when its time was up."""

    summary: str
    stacks: str


@dataclass(frozen=True)
class _Process:
    """One process of a job that hangs, with the stack of each thread."""

    pid: int
    parent: int
    rank: int | None
    command: str
    threads: list[list[tuple[str, int, str]]]
    sources: dict[str, str]  # lines of source, by `FILE:LINE`
    top: str  # of the source. It may be a copy that is gone after the run, so files are named from there
    node: str = ""  # where the job runs on several hosts

    @property
    def place(self) -> str | None:
        """None for a helper with no code of the user's on its stack."""
        main = self.threads[0] if self.threads else []
        return next((function for file, _, function in main if not _LIBRARY_FILE.search(file)), None)

    def stack(self) -> str:
        rank = "" if self.rank is None else f"rank {self.rank}, "
        lines = [f"{self.node and f'{self.node}, '}{rank}pid {self.pid}: {_OUR_PYTEST.sub('pytest', self.command)}"]
        if not any(self.threads):
            return f"{lines[0]}\n  (its stack could not be read)"
        for number, frames in enumerate(self.threads):
            lines.append(f"  {f'Thread {number}' if number else 'Main thread'} (most recent call last):")
            own = [frame for frame in frames if not _RUNNER_FILE.search(frame[0])] or frames
            for file, line, function in reversed(own):
                name = file.removeprefix(f"{self.top}/") if self.top else file
                lines.append(f'    File "{name}", line {line}, in {function}')
                if not _LIBRARY_FILE.search(file) and (source := self.sources.get(f"{file}:{line}")):
                    lines.append(f"      {source}")
        return "\n".join(lines)


def read_hang(found: Sequence[Message], timeout: float, below: int | None = None) -> Hang:
    processes = [_Process(**entry) for entry in found]
    if below is not None:
        family = {below}
        family.update(process.pid for process in processes if process.parent in family)  # parents come first
        processes = [process for process in processes if process.pid in family]
    where, stacks = _odd_one_out(processes)
    return Hang(f"timed out after {timeout:g} s" + (f": {where}" if where else ""), stacks)


def read_hang_on_nodes(found: Mapping[str, Sequence[Message]]) -> tuple[str, str]:
    """From the processes of each node: where they are, in words, and their stacks."""
    return _odd_one_out([_Process(**entry, node=node) for node, entries in found.items() for entry in entries])


def _odd_one_out(processes: list[_Process]) -> tuple[str, str]:
    places: dict[str, list[_Process]] = {}
    for process in _relevant_processes(processes):
        places.setdefault(process.place or "", []).append(process)
    groups = sorted(places.items(), key=lambda group: len(group[1]))
    first = [process for _, group in groups for process in group]
    stacks = "\n\n".join(process.stack() for process in [*first, *(p for p in processes if p not in first)])
    where = "; ".join(_in_words(place, group) for place, group in groups)
    return where, clip(stacks, _STACKS_BYTES)


def _relevant_processes(processes: list[_Process]) -> list[_Process]:
    """One process for each rank; without ranks, those that wait for no child."""
    placed = [process for process in processes if process.place]
    by_rank: dict[tuple[int, str], _Process] = {}
    for process in placed:
        if process.rank is not None:
            by_rank.setdefault((process.rank, process.node), process)  # its data loaders inherit the rank
    parents = {(process.node, process.parent) for process in placed}
    leaves = [process for process in placed if (process.node, process.pid) not in parents]
    return [by_rank[rank] for rank in sorted(by_rank)] or leaves


def _in_words(place: str, group: list[_Process]) -> str:
    ranked = group[0].rank is not None
    *others, last = (str(process.rank if ranked else process.pid) for process in group)
    if nodes := " and ".join(dict.fromkeys(process.node for process in group)):
        last += f" on {nodes}"
    if not others:
        return f"{'rank' if ranked else 'process'} {last} is in `{place}`"
    return f"{'ranks' if ranked else 'processes'} {', '.join(others)} and {last} wait in `{place}`"


def signal_of(status: int) -> int | None:
    """A shell passes on its child's signal as 128 plus the number."""
    return -status if status < 0 else status - 128 if status - 128 in _FATAL else None


def status_in_words(status: int, *, out_of_memory: bool = False) -> str:
    if (number := signal_of(status)) is None:
        return f"exited with status {status}"
    if number == signal.SIGKILL and out_of_memory:
        return "was killed by the out-of-memory killer (SIGKILL)"
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    return f"was killed by {name} ({signal.strsignal(number) or 'unknown'})"


def last_line(output: bytes) -> str:
    lines = _ESCAPES.sub("", MASK.output(output[-8192:])[-4096:].decode(errors="replace")).strip().splitlines()
    return lines[-1].strip()[:300] if lines else ""


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a job ended: its exit, its time, and its stacks if it hung."""

    exit: Exit
    seconds: float
    hang: Hang | None = None

    @property
    def clean(self) -> bool:
        return self.hang is None and self.exit.status == 0

    @property
    def crashed(self) -> bool:
        """It never reached an exit of its own: it hung, died, or could not start."""
        status = self.exit.status
        if self.hang or status is None:
            return True
        return signal_of(status) is not None or status in _SHELL_FOUND_NO_PROGRAM

    def in_words(self, subject: str) -> str:
        if self.hang:
            return self.hang.summary
        if self.exit.unstarted:
            return f"{subject} could not be started: {self.exit.unstarted}"
        status = self.exit.status or 0
        words = f"{subject} {status_in_words(status, out_of_memory=self.exit.out_of_memory)}"
        said = last_line(self.exit.output) if status and signal_of(status) is None else ""
        return f"{words}: {said}" if said else words

    def as_error(self, subject: str) -> Attempt:
        details = self.hang.stacks if self.hang else ""
        return Attempt(outcome="error", seconds=self.seconds, message=self.in_words(subject), details=details)

    def as_attempt(self, subject: str) -> Attempt:
        """For a program whose exit status is its verdict."""
        if self.crashed:
            return self.as_error(subject)
        if self.clean:
            return Attempt(outcome="passed", seconds=self.seconds)
        return Attempt(outcome="failed", seconds=self.seconds, message=self.in_words(subject))


def wait_for(
    agent: AgentClient, timeout: float, on_message: Callable[[JobMessage], object] | None = None, spent: float = 0
) -> Ending:
    """Sees the running job to its end, or ends it when its time is up. `spent` is the part of that already used."""
    began = time.monotonic() - spent
    while isinstance(received := agent.receive(began + timeout), JobMessage):
        if on_message:
            on_message(received)
    return ending_of(agent, received, began, timeout, on_message)


def ending_of(
    agent: AgentClient,
    ended: Exit | None,
    began: float,
    timeout: float,
    on_message: Callable[[JobMessage], object] | None = None,
) -> Ending:
    """A job that has not `ended` is out of time, so this takes its stacks and kills it."""
    seconds = time.monotonic() - began
    if ended:
        return Ending(exit=ended, seconds=seconds)
    hang = read_hang(agent.stacks(), timeout)
    ended, earlier = agent.kill()
    if on_message:
        for message in earlier:
            on_message(message)
    return Ending(exit=ended, seconds=seconds, hang=hang)
