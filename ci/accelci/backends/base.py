"""Where tests run. A backend starts the agent on leased devices, and hands back its byte stream."""

import threading
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from accelci.agent.wire import Message
from accelci.config.settings import Suite
from accelci.events import Emit
from accelci.model import Attempt
from accelci.protocol.client import Channel
from accelci.vendors.base import ContainerAccess


@dataclass(frozen=True, kw_only=True)
class Task:
    """Work that holds no card, such as a pull. It raises Stopped soon after `stop` is set."""

    stop: threading.Event
    emit: Emit  # for notices
    new_tag: Callable[[], str]  # for an agent of its own: the run's clean-up then covers it
    hide: Callable[[str], None]  # keeps a secret out of every log and report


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


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What one start of the agent needs."""

    tag: str
    access: ContainerAccess
    env: Mapping[str, str]  # the vendor's variables, which a container runtime reads at creation
    remember: Callable[[Message], None]  # adds to the lease's record what a later reaper needs
    limits: Mapping[str, str] = field(default_factory=dict)  # the resources that a pod asks for
    wait: Wait = field(default_factory=Wait)


def cardless(task: Task) -> Launch:
    return Launch(tag=task.new_tag(), access=ContainerAccess(), env={}, remember=lambda note: None)


@dataclass(frozen=True)
class BuildKey:
    """What tells a cell's build from others in the same environment."""

    recipe: Hashable = None  # cells with another must not see what it installs
    variant: Hashable = None  # cells with another get a copy of the source of their own, where there are copies


class Launcher(Protocol):
    """A runner made ready for one suite."""

    python: str
    tree: str  # names the copy of the source that it works on, which others may share
    runtimes: tuple[str, ...] | None  # the container runtimes on offer; None where there are no containers
    image_digest: str | None
    in_place: bool  # whether tests run in the user's own tree, with no container
    sees_host: bool  # whether a test could open cards that it did not lease

    def start(self, launch: Launch) -> Channel: ...

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """What it adds to the agent's own variables, which are `base`."""


class Backend(Protocol):
    """One for each runner of a run. Its methods are called from several threads, and raise MachineError."""

    def note(self) -> Message:
        """What the reaper needs in order to find this backend's."""

    def prepare(self, name: str, suite: Suite, task: Task, build: BuildKey) -> Launcher:
        """Also raises StepError."""
