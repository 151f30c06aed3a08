"""Where tests run. A backend starts the agent on leased devices, and hands back its byte stream."""

import contextlib
import hashlib
import json
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from accelci.agent.wire import Message
from accelci.backends.network import without_logins
from accelci.config.host import HostSettings, load_host_settings
from accelci.config.settings import Runner, Suite
from accelci.errors import MachineError
from accelci.events import Emit
from accelci.model import Attempt
from accelci.protocol.client import Channel, Stopped
from accelci.results.state import state_folder
from accelci.vendors.base import ContainerAccess

_T = TypeVar("_T")

CACHE_VARIABLE = "ACCELCI_CACHE"


@dataclass(frozen=True, kw_only=True)
class Task:
    """Work that holds no card, such as a pull. It raises Stopped soon after `stop` is set."""

    stop: threading.Event
    emit: Emit  # for notices
    new_tag: Callable[[], str]  # for an agent of its own: the run's clean-up then covers it
    hide: Callable[[str], None]  # keeps a secret out of every log and report

    def pause(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise Stopped


class StepError(Exception):
    """A step before the tests failed, and the code under test is to blame."""

    def __init__(self, step: str, attempt: Attempt, output: bytes = b"") -> None:
        self.step, self.attempt, self.output = step, attempt, output


@dataclass(frozen=True, kw_only=True)
class Wait:
    """How to wait for a cluster's scheduler."""

    pause: Callable[[float], None] = time.sleep  # raises Stopped once the worker is not wanted any more
    tell: Callable[[str], None] = lambda why: None
    for_node: float | None = None  # seconds, where that is less than the runner allows
    for_controller: bool = False  # it and the other pods wait for each other, so neither is a reason to wait longer


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What one start of the agent needs. By default it gets no card."""

    tag: str
    access: ContainerAccess = field(default_factory=ContainerAccess)
    env: Mapping[str, str] = field(default_factory=dict)  # the vendor's variables, which a container runtime reads
    remember: Callable[[Message], None] = lambda note: None  # adds to the lease's record what a later reaper needs
    limits: Mapping[str, str] = field(default_factory=dict)  # the resources that a pod asks for
    locks: Collection[str] = ()  # the named locks that a pod must hold
    wait: Wait = field(default_factory=Wait)


@dataclass(frozen=True)
class WorkspaceSpec:
    """Which copy of the source a cell works in. Cells with one key share its build."""

    key: str = ""  # empty for cells that build and hand on nothing: on `local`, they run in place
    outputs: tuple[Path, ...] = ()  # the globs of the results and artifacts that will be written there
    hands_on: bool = False  # whether another cell gets its artifacts, which makes it a build of sorts


def placed(copy: Path, path: Path) -> Path:
    """Where a path of this machine lies in a copy that keeps whole paths."""
    return copy / path.relative_to("/")


@dataclass(kw_only=True)
class Launcher(ABC):
    """A runner made ready for one suite."""

    runner: Runner
    host_settings: HostSettings
    written: Mapping[str, str]  # the runner's and the suite's `env`
    python: str
    tree: str = ""  # names the copy of the source that it works on, which others may share
    runtimes: tuple[str, ...] | None = ()  # the container runtimes on offer; None where there are no containers
    image_digest: str | None = None  # of the runner's image, not of the environment built on it
    workspace: Path = Path("/")  # where that copy has the path `/`
    contained: bool = True  # whether tests run in a container
    sees_host: bool = False  # whether a test could open cards that it did not lease

    @abstractmethod
    def start(self, launch: Launch) -> Channel: ...

    @abstractmethod
    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """What it adds to the agent's own variables, which are `base`."""

    def keeping_python(self, base: Mapping[str, str]) -> dict[str, str]:
        """The agent has put the runner's interpreter on the PATH, but the workflow may have replaced that."""
        folder, path = os.path.dirname(self.runner.python), base.get("PATH", os.defpath)
        return {"PATH": f"{folder}:{path}"} if "PATH" in self.written and folder not in ("", *path.split(":")) else {}


class Backend(Protocol):
    """One for each runner of a run. Its methods are called from several threads, and raise MachineError."""

    def prepare(self, name: str, suite: Suite, task: Task, spec: WorkspaceSpec) -> Launcher:
        """Also raises StepError."""


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


class BackendContext:
    """Owns the host's settings for one run, and the results of work that its cells need only once."""

    def __init__(self, run_folders: Collection[Path], fork: str) -> None:
        """`fork` names the pull request of an untrusted run. Raises UsageError where the host's settings are wrong."""
        self.settings = without_logins(load_host_settings()) if fork else load_host_settings()
        self.fork = fork
        self.at_close = contextlib.ExitStack()  # closed once the run's processes are gone
        self.run_folders = [*run_folders, state_folder()]  # no part of the source, though they may lie in it
        self.began = time.time()
        self._locks: dict[Hashable, threading.Lock] = {}
        self._answers: dict[Hashable, Any] = {}

    def key(self, *parts: object) -> str:
        """For all that is kept between runs: a fork's pull request has no key in common with any other run."""
        return digest_of(self.fork or False, *parts)

    def once(self, key: Hashable, task: Task, make: Callable[[], _T]) -> _T:
        """Cells that ask for the same get the same, a failure too."""
        lock = self._locks.setdefault(key, threading.Lock())
        while not lock.acquire(timeout=0.1):
            task.pause(0)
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
