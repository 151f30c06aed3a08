"""All that the loop can be told (`Message`), and all that it can ask of the executor (`Command`).

The usual life of a lease, with commands on the left and messages on the right:

    AcquireLease    LeaseGranted, or LeaseDenied and nothing more
    StartWorker     ToolkitWanted
    UseToolkit      OrderRequested
    RunOrder        TestStarted, TestFinished, OrderRequested
    RunOrder(None)  WorkerExited
    ReleaseLease    LeaseReleased
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from accelci import events
from accelci.causes import Cause
from accelci.dispatch.jobs import Job, RunTests
from accelci.dispatch.targets import Target, Toolkit
from accelci.model import Attempt
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Claim, HostView
from accelci.suites.base import Kind, Order


class LeaseId(NamedTuple):
    """Names a lease for its whole life, through all its workers."""

    cell: str
    number: int  # that of its first worker


class ExitReason(Enum):
    """Why a worker ended, or why it got no lease."""

    DONE = "it has finished"
    STOPPED = "it was stopped"
    REFUSED = "another holder has its cards"
    CARD_FAULT = "its cards cannot be used"
    MACHINE_FAULT = "the machine failed"
    UNPLACEABLE = "the cluster does not place it"


# Messages about the run.


@dataclass(frozen=True)
class Tick:
    """Time has passed. The first one starts the run."""


@dataclass(frozen=True)
class Cancelled:
    signal: int
    at: float  # on the monotonic clock


@dataclass(frozen=True)
class DiskFull:
    """The run's folder cannot be written."""

    cause: Cause


@dataclass(frozen=True)
class Reported:
    """An event that the loop only has to record."""

    event: events.Event


@dataclass(frozen=True)
class Noticed:
    """Something to tell the user once, however many threads send it."""

    level: Literal["info", "warning"]
    what: str | Cause


@dataclass(frozen=True)
class ProvidersClosed:
    """Answers `CloseProviders`."""


# Messages about a host.


@dataclass(frozen=True, kw_only=True)
class HostSurveyed:
    """What others do on a host. A provider sends one before its first target, and then at each change."""

    host: str
    cores: int  # how many workers without a card may run at once
    view: HostView = field(default_factory=HostView)
    holders: Mapping[str, str] = field(default_factory=dict)  # who has each resource, or why it is withheld
    quarantined: frozenset[str] = frozenset()


@dataclass(frozen=True)
class HostLost:
    """The run cannot use it again. This comes before the exits of the workers that failed with it."""

    host: str
    cause: Cause


# Messages about a cell.


@dataclass(frozen=True)
class CellPrepared:
    """Answers `PrepareCell`."""

    cell: str
    host: str
    result: Target | Cause | events.StepFailed | None  # a cause is the machine's fault; None where it was stopped


@dataclass(frozen=True)
class NeedsResolved:
    """Answers `ResolveNeeds`."""

    cell: str
    verdicts: Mapping[str, str]  # of the needed cells that are in the results
    artifacts: Mapping[Path, Path]  # their files, by where each must go
    conflict: str | None = None  # why no choice between those files is right


# Messages from the thread of a lease.


@dataclass(frozen=True)
class LeaseMessage:
    lease: LeaseId


@dataclass(frozen=True)
class LeaseGranted(LeaseMessage):
    node: str  # the machine that has the cards
    devices: tuple[int, ...]


@dataclass(frozen=True)
class LeaseDenied(LeaseMessage):
    reason: ExitReason
    cause: Cause | None = None


@dataclass(frozen=True)
class ToolkitWanted(LeaseMessage):
    """The worker waits for `UseToolkit`."""


@dataclass(frozen=True)
class ToolkitLoaded(LeaseMessage):
    toolkit: Toolkit


@dataclass(frozen=True)
class CardsProbed(LeaseMessage):
    """The runner's probe has run before the worker's job."""

    passed: Mapping[int, float]  # by card, the monitor's `changed_at` for which the pass holds
    failed: Mapping[int, str]  # by card, what the probe said


@dataclass(frozen=True)
class StepDone(LeaseMessage):
    result: object


@dataclass(frozen=True)
class StepFailed(LeaseMessage):
    """A fault outside any test."""

    step: str
    attempt: Attempt
    by_card: bool = False  # a card turned sick under it


@dataclass(frozen=True)
class ProcessReady(LeaseMessage):
    """A step has left a process that can run tests. The worker waits for `HandOver`."""


@dataclass(frozen=True)
class HandedOver(LeaseMessage):
    devices: tuple[int, ...]


@dataclass(frozen=True)
class OrderRequested(LeaseMessage):
    """The worker waits for `RunOrder`."""

    serving: bool = False  # a fixture's set-up has left processes on the lease
    outdated: bool = False  # the host's cards have changed since this lease's were checked


@dataclass(frozen=True)
class TestStarted(LeaseMessage):
    test: str


@dataclass(frozen=True)
class TestFinished(LeaseMessage):
    """A failure is sent only after its cards have been examined, unless the cell is stopped first."""

    test: str
    attempt: Attempt
    tool_retries: bool = False  # the test's own tool is about to retry it
    spoiled_by: Literal["card", "machine"] | None = None  # then the attempt is `not_run`


@dataclass(frozen=True)
class TestsHandedBack(LeaseMessage):
    """These tests of the order will not start on this worker."""

    tests: Sequence[str]


@dataclass(frozen=True)
class ProcessLeaked(LeaseMessage):
    test: str
    process: str


@dataclass(frozen=True)
class CardsTurnedSick(LeaseMessage):
    """This comes before the survey that shows them in quarantine."""

    host: str
    cards: Sequence[str]
    cause: Cause


@dataclass(frozen=True)
class WorkerExited(LeaseMessage):
    """The lease is still held. The loop answers with `ReleaseLease`, but the executor would also take `StartWorker`."""

    reason: ExitReason
    cause: Cause | None = None
    cut_short: Sequence[tuple[str, Attempt]] = ()  # the attempts that were under way
    serving: bool = False  # a fixture's server ended with it
    survivors: str | None = None  # its processes that could not be killed


@dataclass(frozen=True)
class LeaseReleased(LeaseMessage):
    """Answers `ReleaseLease`."""


Message = (
    Tick
    | Cancelled
    | DiskFull
    | Reported
    | Noticed
    | ProvidersClosed
    | HostSurveyed
    | HostLost
    | CellPrepared
    | NeedsResolved
    | LeaseMessage
)


# Commands.


@dataclass(frozen=True)
class Emit:
    """Writes an event to the journal, the results and the display."""

    event: events.Event


@dataclass(frozen=True)
class PrepareCell:
    """Has a provider make a target: find the cards, pull the image, make the environment."""

    cell: Cell
    host: str


@dataclass(frozen=True)
class StopPreparing:
    cell: str


@dataclass(frozen=True)
class ResolveNeeds:
    """Looks up the verdicts and the artifacts of the cells that one needs."""

    cell: Cell
    needed: Sequence[Cell]


@dataclass(frozen=True)
class PostClaims:
    """Tells other runs on a host what this one waits for."""

    host: str
    claims: frozenset[Claim]


@dataclass(frozen=True)
class SurveyHost:
    """Asks for `HostSurveyed`, even if nothing has changed."""

    host: str


@dataclass(frozen=True)
class CloseProviders:
    """Clears the hosts, once all cells have finished."""


@dataclass(frozen=True)
class LeaseCommand:
    lease: LeaseId


@dataclass(frozen=True, kw_only=True)
class AcquireLease(LeaseCommand):
    target: Target
    devices: Sequence[str]
    resources: frozenset[str]  # the devices and the named locks
    delay: float = 0.0  # seconds to wait first
    patience: float | None = None  # seconds to wait in a queue, where that is less than the runner allows


@dataclass(frozen=True, kw_only=True)
class StartWorker(LeaseCommand):
    kind: Kind
    job: Job
    shown: Sequence[str] = ()  # devices that its processes are told of, where the lease holds none
    probed: Mapping[int, float] = field(default_factory=dict)  # as in `CardsProbed.passed`


@dataclass(frozen=True)
class UseToolkit(LeaseCommand):
    toolkit: Toolkit | None  # None where this worker must load it


@dataclass(frozen=True)
class HandOver(LeaseCommand):
    """Gives the lease and its ready process to a worker for tests."""

    job: RunTests | None  # None where the process is not needed, and must end
    devices: Sequence[str] = ()
    resources: frozenset[str] = frozenset()  # those that the lease does not hold yet


@dataclass(frozen=True)
class RunOrder(LeaseCommand):
    order: Order | None  # None where the worker must end


@dataclass(frozen=True)
class StopLease(LeaseCommand):
    """Ends the wait for the lease, or the worker that runs on it."""

    want_stacks: bool = False
    fault: Cause | None = None  # of the machine, which then also explains the failures that are not examined yet


@dataclass(frozen=True)
class ReleaseLease(LeaseCommand):
    """Gives the cards back, once the worker has exited."""


Command = Emit | PrepareCell | StopPreparing | ResolveNeeds | PostClaims | SurveyHost | CloseProviders | LeaseCommand
