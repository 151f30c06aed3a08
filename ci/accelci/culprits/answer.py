"""What `accelci bisect` answers. Its JSON has these fields."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The trials of one commit, value or sequence of tests."""

    candidate: str
    failed: int
    passed: int
    no_evidence: tuple[str, ...] = ()  # why each of its other trials does not count


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The end of one search."""

    culprit: str | None = None  # a full commit id, an axis's value or a test's id
    confidence: float = 0.0  # in the summary
    rounds: int = 0  # without the checks of the ends and of the cards
    runs: int = 0  # all trials
    summary: str
    test: str = ""
    cell: str = ""
    failure: str = ""  # the one that was searched for
    suspects: tuple[str, ...] = ()  # where the search could not tell them apart
    merges: tuple[str, ...] = ()  # those that brought the culprit in, the outermost first
    polluters: tuple[str, ...] = ()
    command: str | None = None  # repeats the failure
    host: str | None = None  # where the machine is the cause
    devices: tuple[int, ...] = ()
    card_seconds: float = 0.0
    evidence: tuple[Evidence, ...] = ()
