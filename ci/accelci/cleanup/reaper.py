"""The one reaper. It ends what a dead lease or run left on a host, whichever backend that used.

A live run calls it for other runs, `accelci clean` for all, and the exit guard for its own run. Agents and lock
holders end by themselves when accelci dies. Volumes, records and containers that never started do not.
"""

import contextlib
import json
import re
import sys
import time

from accelci.agent.wire import Message
from accelci.backends.folder_cache import remove_unfinished
from accelci.cleanup.exit_guard import ExitGuard
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder, Record
from accelci.hosts.registry import host_at

_SETTLE_SECONDS = 1.5  # a request that was under way at the kill may still make a container


def reap(host: Host, record: Record, *, ours: bool = False) -> str | None:
    """Returns what is left. A lock can fall free while its processes live, so the record goes only after them."""
    extends = str(record.note.get("extends"))
    # A record that extends a lease of its own run has no processes under its tag: they have that lease's.
    tag = extends if re.fullmatch(rf"{re.escape(record.tag.partition('-')[0])}-\d+", extends) else record.tag
    if record.kind == "leases" and (left := _end_all(host, tag, record.note, ours=ours)):
        return left
    LockFolder(host).forget(record.kind, record.tag)
    return None


def remove_containers(host: Host, tag: str, note: Message, *, ours: bool) -> str | None:
    """Returns what is left. Raises MachineError where the engine cannot be reached."""
    address = note.get("engine")
    if not isinstance(address, str):
        return None
    from accelci.backends.docker.engine import Engine

    # Anyone can write a note, so it cannot send us to another machine.
    if ours or address.startswith("unix://") or address == host.engine_address():
        return Engine(host, address).remove_leftovers(tag)
    return None


def _end_all(host: Host, tag: str, note: Message, *, ours: bool) -> str | None:
    try:
        stuck = remove_containers(host, tag, note, ours=ours)
    except MachineError as error:
        # For a card it is enough that the processes are gone. A run's record stays until the engine is back.
        stuck = None if "-" in tag else str(error)
    survivors = host.end_processes(tag, note, ours=ours)
    remove_unfinished(tag)
    return survivors or stuck


def guard_run(host: Host, run_tag: str, note: Message) -> ExitGuard:
    """Has the run reaped on that host after accelci has exited, unless the guard is dismissed first."""
    return ExitGuard(__name__, host.address, run_tag, json.dumps(note))


def reap_run(host: Host, run_tag: str, note: Message) -> None:
    left = _end_all(host, run_tag, note, ours=True)
    for record in LockFolder(host).survey():
        if record.tag.startswith(run_tag) and not (left and record.tag == run_tag):
            reap(host, record, ours=True)


if __name__ == "__main__":
    time.sleep(_SETTLE_SECONDS)
    with contextlib.suppress(MachineError):
        reap_run(host_at(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
