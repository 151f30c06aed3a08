"""A lease's part in selection by use: the variable that turns recording on, its logs, and what is installed there."""

import contextlib
import hashlib
import itertools
import os
import tempfile
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from accelci.agent.wire import Message
from accelci.masking.mask import MASK
from accelci.protocol.client import AgentClient, AgentLost
from accelci.results.usage import UsageRecord
from accelci.results.usage_logs import LogReader
from accelci.suites.base import LeaseContext, Listing

_Listed = TypeVar("_Listed")

VARIABLE = "ACCELCI_USAGE"


class UsageWatch:
    """Owns the record that a cell's workers add to, each from its own thread. With no record, it only asks."""

    def __init__(self, record: UsageRecord | None, prefix: str, libraries: Collection[str]) -> None:
        """`prefix` leads from the repository's top to the source. `libraries` are those that an earlier record has."""
        self.record, self._prefix, self._libraries = record, prefix, sorted(libraries)
        # By agent and folder: a CTest entry, and its program.
        self._entries: dict[str, dict[str, tuple[str, str]]] = {}
        self.watched: Counter[str] = Counter()  # by test, on how many leases
        self._lock = threading.Lock()

    def variables(self, agent: AgentClient) -> dict[str, str]:
        return {VARIABLE: f"{agent.folder}/usage"} if self.record else {}

    def variables_of_entry(self, agent: AgentClient, test: str, command: Sequence[str]) -> dict[str, str]:
        """All that a CTest entry starts writes to one folder."""
        if not self.record:
            return {}
        folder = f"usage-{hashlib.sha256(os.fsencode(test)).hexdigest()[:16]}"
        if list(command[1:3]) == ["-E", "env"]:
            command = [*itertools.dropwhile(lambda word: "=" in word or word.startswith("-"), command[3:])]
        self._entries.setdefault(agent.folder, {})[folder] = test, os.path.basename(command[0]) if command else ""
        return {VARIABLE: f"{agent.folder}/{folder}"}

    def listing(self, context: LeaseContext, make: Callable[[], _Listed]) -> _Listed:
        """With what is installed. That is asked first, since the listing's process may stay for the tests."""
        said: Message = {"installed": {"Python": f"unknown {os.urandom(4).hex()}"}, "libraries": {}}
        command = [context.python, f"{context.agent.folder}/accelci_agent", "installed"]
        context.spawn(command, cwd="/", env={VARIABLE: ""}, spec={"libraries": self._libraries})
        context.wait(context.suite.collect_timeout, lambda message: said.update(message.body))
        names = MASK.record(sorted(said["installed"]))
        installed = MASK.record(said["installed"]) | {"the set of packages": f"{zlib.crc32(repr(names).encode()):x}"}
        if self.record:
            with self._lock:
                self.record.add_versions(installed.items())
        made = make()
        return replace(made, installed=installed, libraries=said["libraries"]) if isinstance(made, Listing) else made

    def collect(self, agent: AgentClient, *, built: bool) -> None:
        """Once a worker's processes have ended. A test whose logs are lost is not recorded, so it always runs."""
        if not self.record:
            return
        logs = {}
        with contextlib.suppress(OSError, AgentLost), tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
            for name in agent.list_files(Path(agent.folder), ["usage*"]):
                agent.get(Path(agent.folder, name), copy := Path(scratch, "log"))
                logs[name] = copy.read_text(encoding="utf-8", errors="replace")
            with self._lock:
                reader = LogReader(self.record, self._prefix)
                reader.read(logs, self._entries.pop(agent.folder, {}), built=built)
                self.watched.update(reader.watched)
