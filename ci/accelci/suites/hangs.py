"""The stacks of a job that hangs, by rank and with the odd one out first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from accelci.agent.output import clip
from accelci.agent.wire import Message

# Waiting looks alike in all of these, so the place that matters is the caller's.
_LIBRARY_FILE = re.compile(
    r"^<frozen |/python3\.\d+t?/(?!(site|dist)-packages/)|/(_pytest|pluggy|accelci_agent|execnet)/"
)
_RUNNER_FILE = re.compile(r"/(_pytest|pluggy|pytest|accelci_agent|execnet|xdist)/|^<frozen runpy>|/runpy\.py$")
_STACKS_BYTES = 128 * 1024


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

    @property
    def place(self) -> str | None:
        """None for a helper with no code of the user's on its stack."""
        main = self.threads[0] if self.threads else []
        return next((function for file, _, function in main if not _LIBRARY_FILE.search(file)), None)

    def stack(self) -> str:
        rank = "" if self.rank is None else f"rank {self.rank}, "
        lines = [f"{rank}pid {self.pid}: {self.command}"]
        for number, frames in enumerate(self.threads):
            lines.append(f"  {f'Thread {number}' if number else 'Main thread'} (most recent call last):")
            own = [frame for frame in frames if not _RUNNER_FILE.search(frame[0])] or frames
            lines += [f'    File "{file}", line {line}, in {function}' for file, line, function in reversed(own)]
        return "\n".join(lines if self.threads else [*lines, "  (its stack could not be read)"])


def read_hang(found: Sequence[Message], timeout: float, below: int | None = None) -> Hang:
    processes = [_Process(**entry) for entry in found]
    if below is not None:
        family = {below}
        family.update(process.pid for process in processes if process.parent in family)  # parents come first
        processes = [process for process in processes if process.pid in family]
    places: dict[str, list[_Process]] = {}
    for process in _relevant_processes(processes):
        places.setdefault(process.place or "", []).append(process)
    groups = sorted(places.items(), key=lambda group: len(group[1]))
    first = [process for _, group in groups for process in group]
    stacks = "\n\n".join(process.stack() for process in [*first, *(p for p in processes if p not in first)])
    where = "; ".join(_in_words(place, group) for place, group in groups)
    return Hang(f"timed out after {timeout:g} s" + (f": {where}" if where else ""), clip(stacks, _STACKS_BYTES))


def _relevant_processes(processes: list[_Process]) -> list[_Process]:
    """One process for each rank; without ranks, those that wait for no child."""
    placed = [process for process in processes if process.place]
    by_rank: dict[int, _Process] = {}
    for process in placed:
        if process.rank is not None:
            by_rank.setdefault(process.rank, process)  # its data loaders inherit the rank
    parents = {process.parent for process in placed}
    return [by_rank[rank] for rank in sorted(by_rank)] or [process for process in placed if process.pid not in parents]


def _in_words(place: str, group: list[_Process]) -> str:
    ranked = group[0].rank is not None
    *others, last = (str(process.rank if ranked else process.pid) for process in group)
    if not others:
        return f"{'rank' if ranked else 'process'} {last} is in `{place}`"
    return f"{'ranks' if ranked else 'processes'} {', '.join(others)} and {last} wait in `{place}`"
