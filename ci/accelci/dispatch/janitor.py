"""Clears up one host after a run, even one that was killed.

Agents and lock holders end by themselves when accelci dies. Volumes, records and containers that never started do not.
"""

import contextlib
import json
import sys
import time

from accelci.agent.wire import Message
from accelci.cleanup.exit_guard import ExitGuard
from accelci.cleanup.reaper import remove_leftovers
from accelci.errors import MachineError
from accelci.hosts.base import Host
from accelci.hosts.locks import LockFolder
from accelci.hosts.registry import host_at

_SETTLE_SECONDS = 1.5  # a request that was under way at the kill may still make a container


class Janitor(ExitGuard):
    def __init__(self, host: Host, run_tag: str, note: Message) -> None:
        super().__init__(__name__, host.address, run_tag, json.dumps(note))


def sweep(host: Host, run_tag: str, note: Message) -> None:
    folder = LockFolder(host)
    everything_gone = not remove_leftovers(host, run_tag, note, ours=True)
    for record in folder.survey():
        ours = record.tag.startswith(run_tag) and (everything_gone or record.tag != run_tag)
        if ours and not remove_leftovers(host, record.tag, record.note, ours=True):
            folder.forget(record.kind, record.tag)


if __name__ == "__main__":
    time.sleep(_SETTLE_SECONDS)
    with contextlib.suppress(MachineError):
        sweep(host_at(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
