"""What a worker can be started for: a cell's tests, or one of the steps around them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from accelci.causes import Cause
from accelci.suites.base import LeaseContext, Listing, Test

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class RunTests:
    """Asks the loop for one order after another."""

    peers: Sequence[Test]  # all that it may be given


@dataclass(frozen=True)
class Step(Generic[_Result]):
    """Runs once, and reports its result with `StepDone`. `executor/steps.py` has the code of each."""

    name: ClassVar[str]  # as reports show it

    @property
    def locks(self) -> frozenset[str]:
        return frozenset()


class ReadVersions(Step[None]):
    """Does nothing more than each worker does as it starts: it loads the toolkit."""

    name = "versions"


class Build(Step[None]):
    """Runs the suite's `build`."""

    name = "build"


class ListTests(Step[Listing | None]):
    """The result is None where the listing failed."""

    name = "collection"


@dataclass(frozen=True)
class ListAsWider(Step[Listing | Cause]):
    """Lists the tests as a lease of that width would. The result may be why this lease cannot tell."""

    name = "collection"
    width: int
    beyond_doubt: bool  # the runner surely has more cards, so a mere chance of another result counts


@dataclass(frozen=True)
class WarmUp(Step[None]):
    """Starts a test process for devices that it does not hold yet."""

    name = "collection"
    safe_imports: Sequence[str] = ()  # as the listing found them


class ControlSession(Step[str | None]):
    """Runs the cell's controller, for as long as its session lasts. The result is why that did not start."""

    name = "controller"


@dataclass(frozen=True)
class DeliverArtifacts(Step[None]):
    """Copies in the files of the cells that this one needs."""

    name = "artifacts"
    files: Mapping[Path, Path]  # by where each would go in the checkout
    workspace: Path  # where the target's copy has the path `/`


@dataclass(frozen=True)
class FetchArtifacts(Step[Sequence[str]]):
    """Copies what the suite's `artifacts` match into the run's folder. The result is the globs that matched nothing."""

    name = "artifacts"
    root: Path  # the suite's, in the checkout
    began: float  # the run's start
    after_failure: bool = False  # it is for the suite's `failure_artifacts` instead


@dataclass(frozen=True)
class CustomJob(Step[None]):
    """Takes the place of a cell's tests, on a lease like that of its first test."""

    name = "shell"
    cell: str
    job: Callable[[LeaseContext], None]
    host: str | None = None  # by preference


Job = RunTests | Step[Any]
