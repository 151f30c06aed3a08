"""What a worker can be started for: a cell's tests, or one of the steps around them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from accelci.suites.base import LeaseContext, Listing, Test

_Result = TypeVar("_Result")

FileVersion = tuple[Path, int]  # a file, and its time of change


@dataclass(frozen=True)
class RunTests:
    """Asks the loop for one order after another."""

    peers: Sequence[Test]  # all that it may be given


@dataclass(frozen=True)
class Step(Generic[_Result]):
    """Runs once, and reports its result with `StepDone`. `executor/steps.py` has the code of each."""

    name: ClassVar[str]  # as reports show it


class ReadVersions(Step[None]):
    """Does nothing more than each worker does as it starts: it loads the toolkit."""

    name = "versions"


class Build(Step[None]):
    """Runs the suite's `build`."""

    name = "build"


class ListTests(Step[Listing | None]):
    """The result is None where the listing failed."""

    name = "collection"


class WarmUp(Step[None]):
    """Starts a test process before the tests are known."""

    name = "collection"


@dataclass(frozen=True)
class DeliverArtifacts(Step[None]):
    """Copies in the files of the cells that this one needs."""

    name = "artifacts"
    files: Mapping[Path, Path]  # by where each must go


class FindArtifacts(Step[frozenset[FileVersion]]):
    """Lists what the suite's `artifacts` match before its tests."""

    name = "artifacts"


@dataclass(frozen=True)
class Fetched:
    """The result of `FetchArtifacts`."""

    unmatched: Sequence[str]  # the globs that matched nothing
    written: frozenset[FileVersion]  # what changed since `FindArtifacts`


@dataclass(frozen=True, kw_only=True)
class FetchArtifacts(Step[Fetched]):
    """Copies what the suite's `artifacts` match into the run's folder."""

    name = "artifacts"
    before: frozenset[FileVersion] | None  # the result of `FindArtifacts`, where that ran
    of_others: frozenset[FileVersion]  # written by the tests of other cells, and so left out
    stale_before: float  # older files get a warning


@dataclass(frozen=True)
class CustomJob(Step[None]):
    """Takes the place of a cell's tests, on a lease like that of its first test."""

    name = "shell"
    cell: str
    job: Callable[[LeaseContext], None]
    host: str | None = None  # by preference


Job = RunTests | Step[Any]
