"""Ending what a dead lease or run left behind, whichever backend it used."""

from accelci.agent.wire import Message
from accelci.backends.folder_cache import remove_unfinished
from accelci.errors import MachineError
from accelci.hosts.base import Host


def remove_containers(host: Host, tag: str, note: Message, *, ours: bool) -> str | None:
    """Returns what is left. Raises EngineUnreachable."""
    address = note.get("engine")
    if not isinstance(address, str):
        return None
    from accelci.backends.docker.engine import Engine

    # Anyone can write a note, so it cannot send us to another machine.
    if ours or address.startswith("unix://") or address == host.engine_address():
        return Engine(host, address).remove_leftovers(tag)
    return None


def remove_leftovers(host: Host, tag: str, note: Message, *, ours: bool) -> str | None:
    """Returns what is left, if anything."""
    try:
        stuck = remove_containers(host, tag, note, ours=ours)
    except MachineError as error:
        # For a card it is enough that the processes are gone. A run's record stays until the engine is back.
        stuck = None if "-" in tag else str(error)
    survivors = host.end_processes(tag, note, ours=ours)
    remove_unfinished(tag)
    return survivors or stuck
