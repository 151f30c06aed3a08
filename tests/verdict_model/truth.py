"""All that really happened in a scenario. accelci has only what each run stored; the model has this."""

from dataclasses import dataclass, field

from verdict_model.scenario import Cell, Run, Source, named

FAILURES = ("fail", "crash", "teardown")
CUT_SHORT = ("lose worker", "lose host", "sicken card", "stop")
SKIPS = ("skip", "mark")


@dataclass(eq=False)
class Execution:
    test: str
    process: list["Execution"]  # all that its process ran, in order
    began: int  # these two count up through the whole scenario
    ended: int = 0
    did: str = "stop"  # a word of the test's script, or one of CUT_SHORT
    missed: str | None = None  # it skipped because this test had not passed in its process

    @property
    def passed(self):
        return self.did in ("pass", "spoil exit")

    @property
    def before(self):
        """The tests that its process had run."""
        return {other.test for other in self.process[: self.process.index(self)]}


@dataclass(frozen=True)
class Scope:
    """The tests that were asked for. With no field set, all of them."""

    names: frozenset[str] = frozenset()
    changed_since: str | None = None
    variable: str = ""
    shard: tuple[int, int] | None = None

    def holds(self, other):
        """Whatever the tests are, and before any split."""
        return (
            (not self.names or bool(other.names and other.names <= self.names))
            and self.changed_since in (None, other.changed_since)
            and self.variable in ("", other.variable)
        )


@dataclass(eq=False)
class Session:
    """One execution of a cell, in one run."""

    run: int  # later runs have higher numbers
    source: Source
    cell: Cell
    scope: Scope
    names: frozenset[str]  # on its run's command line
    job: tuple[int, int] | None  # its run's `--shard`, even if this cell runs whole in each
    repeat: int
    needed: bool  # by another cell of its run
    continues: tuple["Session", ...] = ()  # those whose results a `rerun` carried over
    listing: tuple[str, ...] | None = None
    share: frozenset[str] | None = None  # the tests that the split gives its shard
    due: dict[str, int] = field(default_factory=dict)  # by test: when accelci last set out to run it
    first_due: frozenset[str] | None = None  # `--repeat` holds for these, not for those that run to check a skip
    disabled: set[str] = field(default_factory=set)  # those that the journal has as disabled: a kill can come first
    executions: list[Execution] = field(default_factory=list)
    early_failures: list[str] = field(default_factory=list)  # steps that failed before the tests
    late_failures: list[str] = field(default_factory=list)
    lost_exits: int = 0  # workers that were lost as they exited
    end: str = "killed"  # or "stopped", or "by itself"

    def runs_of(self, test):
        return [execution for execution in self.executions if execution.test == test]

    @property
    def unsplit_tests(self):
        """What its scope means in its listing, before any split."""
        everything = set(self.listing or ())
        if self.scope.names:
            return named(everything, self.scope.names) or (everything if self.needed else set())
        names = dict(self.cell.tests_for).get(self.scope.changed_since, ())
        chosen, stale = named(everything, names), any(not named(everything, {name}) for name in names)
        return everything if stale or chosen <= set(self.cell.disable) else chosen

    @property
    def tests(self):
        return self.unsplit_tests if self.share is None else set(self.share)


@dataclass(frozen=True, eq=False)
class History:
    """All that is behind one stored run."""

    asked: Run
    cells: tuple[str, ...]  # those that it speaks for
    unaffected: frozenset[str]  # cells that the change leaves out
    sessions: tuple[Session, ...]  # oldest first
    sources: frozenset[Source]
    merged: bool = False  # it is a merge, or a `rerun` of one
    taken: tuple[str, ...] = ()  # cells, from `--with`
    split: tuple[str, ...] = ()  # cells, by `--shard`
    must_not_skip: frozenset[tuple[str, str]] = frozenset()  # by cell and test: those whose skip would be new
    red_skips: frozenset[tuple[str, str]] = frozenset()  # the new skips that made its inputs red
    cancelled: bool = False

    def of(self, cell):
        return [session for session in self.sessions if session.cell.name == cell]
