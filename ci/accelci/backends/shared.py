"""What the backends of one run have in common."""

import hashlib
import json
import threading
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from accelci.backends.base import StepError, Task
from accelci.config.host import HostSettings
from accelci.errors import MachineError
from accelci.protocol.client import Stopped

_T = TypeVar("_T")

CACHE_VARIABLE = "ACCELCI_CACHE"


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def pause(task: Task, seconds: float) -> None:
    if task.stop.wait(seconds):
        raise Stopped


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """Something that outlives runs, as `accelci clean` sees it."""

    kind: str
    what: str
    size: int
    used: float
    busy: bool
    remove: Callable[[], bool]  # False where a run has taken it meanwhile


@dataclass(kw_only=True)
class Shared:
    """Owns the host's settings for one run, and the results of work that its cells need only once."""

    settings: HostSettings
    untrusted: bool
    run_folders: Collection[Path]  # no part of the source, though they may lie in it
    began: float = field(default_factory=time.time)
    _locks: dict[Hashable, threading.Lock] = field(default_factory=dict)
    _answers: dict[Hashable, Any] = field(default_factory=dict)

    def key(self, *parts: object) -> str:
        """For all that is kept between runs: trusted and untrusted ones never have a key in common."""
        return digest_of(self.untrusted, *parts)

    def once(self, key: Hashable, task: Task, make: Callable[[], _T]) -> _T:
        """Cells that ask for the same get the same, a failure too."""
        lock = self._locks.setdefault(key, threading.Lock())
        while not lock.acquire(timeout=0.1):
            pause(task, 0)
        try:
            if key not in self._answers:
                self._answers[key] = make()
        except (StepError, MachineError) as failure:
            self._answers[key] = failure
        finally:
            lock.release()
        answer: _T = self._answers[key]
        if isinstance(answer, Exception):
            raise answer
        return answer
