"""All that the loop can be told (`Message`), and all that it can ask of the executor (`Command`).

The usual life of a lease, with commands on the left and messages on the right:

    AcquireLease    LeaseGranted, or LeaseDenied and nothing more
    StartWorker     ToolkitWanted
    UseToolkit      OrderRequested
    RunOrder        TestStarted, TestFinished, OrderRequested
    RunOrder(None)  WorkerExited
    ReleaseLease    LeaseReleased

Each pytest process first sends SessionJoining, and waits for SessionJoined. On the lease of a cell's controller:

    UseToolkit      ControllerReady
    TellController  ControllerAnswered, where a process waits to join
    EndSession      CoverageMeasured, WorkerExited

On each lease of a gang:

    UseToolkit      NodeReady
    MeetNodes       OrderRequested, or LinkDown
    RunOrder        TestStarted, perhaps NodeFailed and LinkDown, TestFinished, OrderRequested
    EndTest         NodeHung, unless the test ends first
    StacksTaken     NodeFailed, TestFinished, OrderRequested
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple

from typing_extensions import dataclass_transform

from accelci import events
from accelci.agent import wire
from accelci.causes import Cause
from accelci.dispatch.jobs import Job, RunTests
from accelci.dispatch.pairing import BaseCell
from accelci.dispatch.targets import Target, Toolkit
from accelci.model import Attempt, CodeCoverage
from accelci.plan.cells import Cell
from accelci.scheduler.shapes import Claim, HostView
from accelci.suites.base import Kind, Order
from accelci.suites.session import Identity


class LeaseId(NamedTuple):
    """Names a lease for its whole life, through all its workers."""

    cell: str
    number: int  # that of its first worker; a controller's is below 0


@dataclass(frozen=True, kw_only=True)
class NodePlace:
    """A lease's place in its gang."""

    gang: int  # the number of its first lease
    rank: int
    count: int
    port_block: int  # the same on all nodes


class ExitReason(Enum):
    """Why a worker ended, or why it got no lease."""

    DONE = "it has finished"
    STOPPED = "it was stopped"
    REFUSED = "another holder has its cards"
    CARD_FAULT = "its cards cannot be used"
    MACHINE_FAULT = "the machine failed"
    UNPLACEABLE = "the cluster does not place it"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Record:
    """Makes each subclass a frozen dataclass."""

    def __init_subclass__(cls, *, kw_only: bool = False, eq: bool = False) -> None:
        dataclass(frozen=True, kw_only=kw_only, eq=eq)(cls)  # each method that it makes slows every run's start


class Message(_Record):
    """Goes to `Loop.handle`."""


class Command(_Record):
    """Goes to `Executor.execute`."""


# Messages about the run.


class Tick(Message):
    """Time has passed. The first one starts the run."""


class Cancelled(Message):
    signal: int
    at: float  # on the monotonic clock


class DiskFull(Message):
    """The run's folder cannot be written."""

    cause: Cause


class Reported(Message):
    """An event that the loop only has to record."""

    event: events.Event


class Noticed(Message):
    """Something to tell the user once, however many threads send it."""

    level: Literal["info", "warning"]
    what: str | Cause


class ProvidersClosed(Message):
    """Answers `CloseProviders`."""


# Messages about a host.


class HostSurveyed(Message, kw_only=True, eq=True):
    """What others do on a host. A provider sends one before its first target, and then at each change."""

    host: str
    cores: int  # how many workers without a card may run at once
    view: HostView = field(default_factory=HostView)
    holders: Mapping[str, str] = field(default_factory=dict)  # who has each resource, or why it is withheld
    quarantined: frozenset[str] = frozenset()
    drain: Cause | None = None
    only_quiet: bool = False  # its view is drained only while an `exclusive` suite measures
    cards_at_drain: Mapping[str, int] = field(default_factory=dict)  # by vendor, where that is known


class HostLost(Message):
    """Its targets and leases are gone. This comes before the exits of the workers that failed with it."""

    host: str
    cause: Cause
    may_return: bool = False


class HostReturned(Message):
    """A lost host can be prepared again. It has none of the run's files."""

    host: str


# Messages about a cell.


class CellPrepared(Message):
    """Answers `PrepareCell`."""

    cell: str
    host: str
    result: Target | Cause | events.StepFailed | None  # a cause is the machine's fault; None where it was stopped


class NeedsResolved(Message):
    """Answers `ResolveNeeds`."""

    cell: str
    verdicts: Mapping[str, str]  # of the needed cells that are in the results
    artifacts: Mapping[Path, Path]  # their files, by where each must go
    conflict: str | None = None  # why no choice between those files is right


class BaseOffered(Message):
    """The base's run has got a cell ready for pairs, or has failed to."""

    cell: str
    base: BaseCell


# Messages from the thread of a lease.


class LeaseMessage(Message):
    lease: LeaseId


class LeaseGranted(LeaseMessage):
    node: str  # the machine that has the cards
    devices: tuple[int, ...]


class LeaseDenied(LeaseMessage):
    """The lease's thread has ended, and holds nothing."""

    reason: ExitReason
    cause: Cause | None = None


class ToolkitWanted(LeaseMessage):
    """The worker waits for `UseToolkit`."""


class ToolkitLoaded(LeaseMessage):
    toolkit: Toolkit


class CardsProbed(LeaseMessage):
    """The runner's probe has run before the worker's job."""

    passed: Mapping[int, float]  # by card, the monitor's `changed_at` for which the pass holds
    failed: Mapping[int, str]  # by card, what the probe said


class StepDone(LeaseMessage):
    result: object


class StepFailed(LeaseMessage):
    """A fault outside any test."""

    step: str
    attempt: Attempt
    by_card: bool = False  # a card turned sick under it


class ProcessReady(LeaseMessage):
    """A step has left a process that can run tests. The worker waits for `HandOver`."""


class HandedOver(LeaseMessage):
    """The lease now runs the worker that `HandOver` named."""

    devices: tuple[int, ...]


class OrderRequested(LeaseMessage):
    """The worker waits for `RunOrder`."""

    serving: bool = False  # a fixture's set-up has left processes on the lease
    outdated: bool = False  # the host's cards have changed since this lease's were checked


class TestStarted(LeaseMessage):
    test: str


Spoiler = Literal["card", "machine", "stranger"]  # a stranger is a process outside accelci, on the same card


class TestFinished(LeaseMessage):
    """A failure is sent only after its cards have been examined, unless the cell is stopped first."""

    test: str
    attempt: Attempt
    tool_retries: bool = False  # the test's own tool is about to retry it
    spoiled_by: Spoiler | None = None  # then the attempt is `not_run`
    reports: wire.Message | None = None  # for the cell's session


class TestsHandedBack(LeaseMessage):
    """These tests of the order will not start on this worker."""

    tests: Sequence[str]


class SessionJoining(LeaseMessage):
    """A process waits for `SessionJoined`."""

    entry: wire.Message


class SessionTold(LeaseMessage):
    entry: wire.Message


class SessionStopped(LeaseMessage):
    """By a plugin. The process that says so ends by itself."""

    why: str


class ControllerReady(LeaseMessage):
    """It has started the session, and waits for `TellController`."""


class ControllerAnswered(LeaseMessage):
    answers: dict[str, str]  # by node


class CoverageMeasured(LeaseMessage):
    coverage: CodeCoverage


class ProcessLeaked(LeaseMessage):
    test: str
    process: str


class CardsTurnedSick(LeaseMessage):
    """This comes before the survey that shows them in quarantine."""

    host: str
    cards: Sequence[str]
    cause: Cause


class NodeReady(LeaseMessage):
    """A node waits for `MeetNodes`."""

    address: str
    port: int  # on which the others can try it
    free_ports: frozenset[int]


class LinkDown(LeaseMessage):
    rank: int  # of the node that it cannot reach; its own where it can reach none
    why: str


class NodeFailed(LeaseMessage):
    """Its result follows once its links and its cards have been examined."""

    lost_a_peer: bool


class NodeHung(LeaseMessage):
    """Its time is up. It waits for `StacksTaken` before it kills its test."""

    processes: Sequence[wire.Message]


class NodeDone(LeaseMessage):
    """With its step. It waits for `AllNodesDone`."""


class WorkerExited(LeaseMessage):
    """The lease is still held. The loop answers with `ReleaseLease`, but the executor would also take `StartWorker`."""

    reason: ExitReason
    cause: Cause | None = None
    cut_short: Sequence[tuple[str, Attempt]] = ()  # the attempts that were under way
    serving: bool = False  # a fixture's server ended with it
    survivors: str | None = None  # its processes that could not be killed


class LeaseReleased(LeaseMessage):
    """Answers `ReleaseLease`."""


# Commands.


class Emit(Command):
    """Writes an event to the journal, the results and the display."""

    event: events.Event


class PrepareCell(Command):
    """Has a provider make a target: find the cards, pull the image, make the environment."""

    cell: Cell
    host: str


class StopPreparing(Command):
    cell: str


class ResolveNeeds(Command):
    """Looks up the verdicts and the artifacts of the cells that one needs."""

    cell: Cell
    needed: Sequence[Cell]


class OfferBase(Command):
    """Hands a cell to the run that this one is the base of."""

    cell: str
    base: BaseCell


class PostClaims(Command):
    """Tells other runs on a host what this one waits for."""

    host: str
    claims: frozenset[Claim]


class SurveyHost(Command):
    """Asks for `HostSurveyed`, even if nothing has changed."""

    host: str


class CloseProviders(Command):
    """Clears the hosts, once all cells have finished."""


class LeaseCommand(Command):
    lease: LeaseId


class AcquireLease(LeaseCommand, kw_only=True):
    """Starts the lease's thread, which asks the target's provider for it."""

    target: Target
    devices: Sequence[str]
    resources: frozenset[str]  # the devices and the named locks
    delay: float = 0.0  # seconds to wait first
    patience: float | None = None  # seconds to wait in a queue, where that is less than the runner allows
    needs_ports: bool = True  # a drained host grants a lease only without them
    for_controller: bool = False  # it lasts until the cell's tests have run, so it takes nothing that they wait for
    node: NodePlace | None = None


class StartWorker(LeaseCommand, kw_only=True):
    """Starts an agent on a granted lease, and runs one job there."""

    kind: Kind
    job: Job
    shown: Sequence[str] = ()  # devices that its processes are told of, where the lease holds none
    probed: Mapping[int, float] = field(default_factory=dict)  # as in `CardsProbed.passed`
    identity: Identity | None = None  # in the session of a controller
    trusted: bool = False  # whether the outputs of its session may be written to the checkout
    node: NodePlace | None = None


class UseToolkit(LeaseCommand):
    toolkit: Toolkit | None  # None where this worker must load it


class HandOver(LeaseCommand):
    """Gives the lease and its ready process to a worker for tests."""

    job: RunTests | None  # None where the process is not needed, and must end
    devices: Sequence[str] = ()
    resources: frozenset[str] = frozenset()  # those that the lease does not hold yet
    probed: Mapping[int, float] = field(default_factory=dict)  # as in `CardsProbed.passed`


class RunOrder(LeaseCommand):
    order: Order | None  # None where the worker must end
    announce: bool = False  # whether other runs are to know when it began


class MeetNodes(LeaseCommand):
    places: Sequence[tuple[str, int]]  # by rank, as in `NodeReady`
    port: int  # free on all of them


class EndTest(LeaseCommand):
    """The node's test has only so much more time."""

    seconds: float


class StacksTaken(LeaseCommand):
    """On all nodes."""


class AllNodesDone(LeaseCommand):
    """Answers `NodeDone`."""


class SessionJoined(LeaseCommand):
    told: wire.Message


class TellController(LeaseCommand):
    entries: Sequence[wire.Message]


class EndSession(LeaseCommand):
    reports: bool  # False where no test was due in it
    cut_short: bool = False  # the cell was stopped


class StopLease(LeaseCommand):
    """Ends the wait for the lease, or the worker that runs on it."""

    want_stacks: bool = False
    fault: Cause | None = None  # of the machine, which then also explains the failures that are not examined yet


class ReleaseLease(LeaseCommand):
    """Gives the cards back, once the worker has exited."""
