"""What every kind of suite answers (which tests it has, and how to run some), and what it is given on a lease."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from accelci.agent.wire import Message
from accelci.causes import Cause
from accelci.config.pipelines import with_checked_pipes
from accelci.config.settings import NameList, Suite
from accelci.model import Attempt, TestWarning
from accelci.protocol.client import AgentClient, JobMessage
from accelci.suites.endings import Ending, wait_for
from accelci.suites.narrowing import narrowing_variable
from accelci.suites.session import Controller, SessionLink

if TYPE_CHECKING:
    from accelci.suites.usage import UsageWatch

# As in GitHub Actions: bash where there is one, and the first command that fails ends the script.
_SHELL = 'command -v bash >/dev/null && exec bash -ec "$1"; exec sh -ec "$1"'
DEFAULT_TIMEOUT = 600.0

Width = int | Literal["all"]


def in_shell(script: str, *, check_pipes: bool = True) -> list[str]:
    return ["/bin/sh", "-c", _SHELL, "sh", with_checked_pipes(script) if check_pipes else script]


class Recorder(Protocol):
    """Fills in an attempt's host, devices, start and log."""

    @property
    def session(self) -> SessionLink: ...

    def started(self, test: str) -> None: ...

    def finished(
        self,
        test: str,
        attempt: Attempt,
        output: bytes = b"",
        *,
        again: bool = False,
        reports: Message | None = None,
        of_ranks: Sequence[bytes] = (),
    ) -> None:
        """With `again`, the test's own tool is about to retry it. A test that was never listed joins the cell.

        The cell's session is shown the `reports` of a test's last attempt. Where each rank has its own output,
        metrics are read from those.
        """

    def withdrawn(self, test: str) -> None:
        """It was announced, but never began."""

    def hand_back(self, tests: Sequence[str]) -> None:
        """These tests of the batch will not start here, so other workers may have them at once."""

    def step_failed(self, step: str, attempt: Attempt, output: bytes = b"") -> None: ...

    def examine_step(self, step: str, attempt: Attempt, output: bytes = b"") -> Attempt:
        """For a failure that counts only if it has left a card sick. Then it raises MachineError."""

    def listing_warned(self, warnings: Sequence[TestWarning]) -> None: ...

    def leaked(self, test: str, process: str) -> None: ...

    def notice(self, level: Literal["info", "warning"], text: str) -> None:
        """Said once a run, however many workers say it."""

    def keep_log(self, name: str, output: bytes) -> str | None: ...

    def read_line(self, test: str, output: bytes) -> str:
        """From the user, who is first shown the output. Only where the context `debugs`."""


@dataclass(kw_only=True)
class LeaseContext:
    """Starts jobs on one lease, with its agent, its environment and its ports. Only that lease's thread uses it."""

    agent: AgentClient
    suite: Suite
    record: Recorder
    python: str
    env: Mapping[str, str]  # the whole environment of a test
    width: int
    ports: range
    sees_host: bool = True  # whether its processes can see the cards of other leases
    check_cards: Callable[[], None] = lambda: None  # waits until they are clean. Raises MachineError if they have moved
    card_nodes: Mapping[str, Sequence[str]] | None = None  # in /dev: the cards' `own` and the `shared`. None on slots
    debugs: bool = False  # whether the user waits at a terminal for a debugger
    image_path: str = ""  # the part of `PYTHONPATH` that the image sets
    node_rank: int = 0  # among the hosts that run the test together
    node_count: int = 1
    usage: "UsageWatch | None" = None  # where tests are selected by what they use
    prewarmed: Any = field(init=False, default=None)  # the kind's record of the process that waits for tests

    @property
    def session(self) -> SessionLink:
        return self.record.session

    def spawn(
        self, argv: Sequence[str], *, cwd: Path | str | None = None, env: Mapping[str, str] = {}, **options: object
    ) -> None:
        self.check_cards()
        ports = [self.ports.start, len(self.ports)]
        if patterns := [rule.pattern for rule in self.suite.metrics.values() if rule.pattern]:
            options["patterns"] = patterns
        self.agent.spawn(argv, cwd=cwd or self.suite.root, env={**self.env, **env}, ports=ports, **options)

    def wait(self, timeout: float, on_message: Callable[[JobMessage], object] | None = None) -> Ending:
        return wait_for(self.agent, timeout, on_message)

    def helper(self, module: str) -> list[str]:
        """The command that runs one of the agent's modules."""
        return [self.python, "-I", "-S", f"{self.agent.folder}/accelci_agent", module]

    def run_helper(self, module: str, *args: str, spec: Message | None = None) -> tuple[Message | None, Ending]:
        """Runs a helper for its one answer, which is None where it failed."""
        said: Message = {}
        self.spawn([*self.helper(module), *args], spec=spec)
        ending = self.wait(self.suite.collect_timeout, lambda message: said.update(message.body))
        return said if said and ending.clean else None, ending

    def lacks(self, package: str) -> str:
        """The message for a package that the tests' interpreter cannot import."""
        hint = "Install it there, or set the runner's `python` or the suite's `requirements`."
        return f"{self.python} has no {package} where the tests run. {hint}"

    def report_leaks(self, ending: Ending, default_test: str) -> None:
        for test, process in ending.exit.leaks:
            self.record.leaked(test or default_test, process)

    def relative(self, file: str) -> str:
        """A file's path within the repository, which is the same on every backend."""
        path, source = Path(file), self.suite.source
        top = next((folder for folder in (source, *source.parents) if (folder / ".git").exists()), source)
        return str(path.relative_to(top) if path.is_relative_to(top) else path)

    def in_repository(self, files: Iterable[str | PurePath]) -> tuple[str, ...]:
        """Those that are within it, as valid text."""
        paths = dict.fromkeys(self.relative(os.path.normpath(file)) for file in files)
        return tuple(path.encode(errors="backslashreplace").decode() for path in paths if not os.path.isabs(path))


@dataclass(frozen=True, kw_only=True, slots=True)
class Test:
    """One test as its kind lists it, with all that the scheduler must respect."""

    __test__ = False

    id: str
    width: Width | None = None  # None where the suite's `devices` holds
    nodes: int | None = None  # likewise
    stages: tuple[int, ...] = ()  # widths that it runs at in turn, skipping itself at the first that is too wide
    file: str = ""
    written_in: tuple[str, ...] = ()  # the files whose change may ask to skip it, within the repository
    group: str | None = None  # tests of one group and width share a unit
    widens: bool = False  # its group is not parted by width: all of it runs at that of its widest test
    locks: tuple[str, ...] = ()  # host-wide
    alone: bool = False  # nothing else of its cell runs beside it
    most_at_once: int = 0  # it starts only while fewer workers of its cell run; 0 for no limit
    after: tuple[str, ...] = ()  # waits until these have ended, where they run at all
    requires: tuple[str, ...] = ()  # waits for these too, and is not run if one fails
    brings: tuple[str, ...] = ()  # selected whenever this one is, such as its fixtures' set-up and clean-up
    cleans_up: tuple[str, ...] = ()  # the set-ups whose work it undoes
    result: Attempt | None = None  # already known from the listing, so it is not run
    listed: Any = field(default=None, compare=False, repr=False)  # what its driver needs of the listing; read-only


@dataclass(frozen=True, kw_only=True)
class Listing:
    """All of a cell's tests."""

    tests: Sequence[Test]
    max_failures: int | None = None  # the project's own limit, such as pytest's -x
    narrowed_by: str = ""  # a variable from outside the workflow with which only some tests run; empty for all
    why_plain: Cause | None = None  # then it has no tests, and the cell is listed again, in a plain session
    safe_imports: Sequence[str] | None = None  # for a prewarmed process, on cards. None where none may be started
    # Only for selection by use: the versions of Python and its packages, and the sizes of the recorded libraries.
    installed: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Order:
    """One unit, handed to a worker."""

    tests: Sequence[Test]
    upcoming: Test | None = None  # probably this worker's next
    batch: bool = False  # short tests, of which the driver hands back those that it does not reach soon
    awaited: bool = False  # other tests wait for one of these, and may need the files that it writes
    fresh: bool = False  # a retry: it must not share a process with anything before it
    width: int | None = None  # the devices that it is shown, where the lease is for wider tests too
    sets_up: bool = False  # what it leaves running is kept for the tests that follow on this lease


@dataclass
class Driver(ABC):
    """Runs units on one lease, and tells `context.record` what happens."""

    context: LeaseContext

    @abstractmethod
    def run(self, order: Order) -> None:
        """A test that gets no result here is queued again. After a few orders with no result, the rest are given up."""

    def close(self) -> None:  # noqa: B027 - most drivers leave nothing open
        """Called once the last order has run, but not after a stop or a lost agent."""


@dataclass(kw_only=True)
class Kind(ABC):
    """One for each cell, used by several threads. So it hands what it learns on in the tests, or in the context."""

    name: str  # the suite's
    suite: Suite
    vendor: str
    changed: Sequence[str] = ()  # the files that the change touches, where selection by change is on
    inherited: Mapping[str, str] = field(default_factory=dict)  # the tests' variables that the workflow does not set
    only_paths: Sequence[str] = ()  # within the source. Where there are any, no other file is collected
    usage: "UsageWatch | None" = None
    # `known` needs no process; `anywhere` needs a worker but no card; `widest` depends on the devices in sight.
    listing: ClassVar[Literal["known", "anywhere", "widest"]] = "known"
    has_controller: ClassVar[bool] = False
    takes_batches: bool = field(init=False, default=False)
    can_prewarm: bool = field(init=False, default=False)  # `list` and `warm_up` may set `context.prewarmed`

    def known(self) -> Listing:
        return Listing(tests=[Test(id=self.name)], narrowed_by=narrowing_variable(self.inherited))

    def list(self, context: LeaseContext) -> Listing | None:
        """None where it failed, after telling `context.record` why."""
        return self.known()

    def list_as_wider(self, context: LeaseContext, width: int, *, beyond_doubt: bool) -> Listing | Cause:
        """What a lease of that width would list, or why this one cannot tell. It reports no failure."""
        raise NotImplementedError

    def controller(self, context: LeaseContext) -> Controller:
        raise NotImplementedError

    def warm_up(self, context: LeaseContext, safe_imports: Sequence[str]) -> None:
        """Starts a process for devices that are not leased yet. It opens no card until `resume_prewarmed`."""
        raise NotImplementedError

    def resume_prewarmed(self, context: LeaseContext) -> None:
        """Once they are leased. It reports no failure, but leaves no process: a new one would meet the same."""
        raise NotImplementedError

    def end_prewarmed(self, context: LeaseContext) -> None:
        """Ends a process that waited for a driver and is not needed."""
        raise NotImplementedError

    @abstractmethod
    def driver(self, context: LeaseContext, peers: Sequence[Test]) -> Driver:
        """`peers` are all the tests that this worker may be given."""

    def environment(self, base: dict[str, str], width: int) -> dict[str, str]:
        """A preset's variables. They override `base`, which has the lease's, and yield to the user's `env`."""
        return {}

    def units(self, tests: Sequence[Test], leases: int) -> Sequence[Sequence[Test]]:
        """Splits tests of one width, of which up to `leases` can run at once."""
        groups: dict[Hashable, list[Test]] = {}
        for test in tests:
            groups.setdefault(test.group or (test.id,), []).append(test)
        return [*groups.values()]

    def entries_for(self, names: NameList, test_id: str) -> Sequence[str]:
        """The entries of a `disable` or `mute` list that mean this test."""
        return names.patterns.matching(test_id)

    def enabled_by_change(self, test: Test) -> bool:
        """Whether a disabled test runs all the same, because the change touches it."""
        return test.file in self._changed_files

    @cached_property
    def _changed_files(self) -> set[str]:
        return {str(self.suite.source / path) for path in self.changed}


def applies_to(names: NameList, models: Sequence[str]) -> bool:
    return names.model is None or any(fnmatchcase(model.lower(), names.model.lower()) for model in models)
