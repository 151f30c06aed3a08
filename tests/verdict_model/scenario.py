"""What a scenario is made of: a project, and what its user and its machines do."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Test:
    """`script` says what each execution does, in turn. The last holds for the rest.

    It can "pass", "fail", "crash" its process, "skip" at run time, skip by a "mark", fail a shared "teardown",
    or pass and "spoil exit" of its process.
    """

    name: str  # such as "b2", the second test of the file b
    script: tuple[str, ...] = ("pass",)
    depends_on: str | None = None  # it skips itself unless that test has passed in its process
    says_why: bool = False  # the reason of that skip names the other test

    @property
    def file(self):
        return self.name[0]


@dataclass(frozen=True)
class Cell:
    """The scripts of its steps are of "pass" and "fail"."""

    name: str
    tests: tuple[Test, ...]
    needs: tuple[str, ...] = ()
    isolated: tuple[str, ...] = ()  # files under `isolate: file`
    build: tuple[str, ...] = ()
    listing: tuple[str, ...] = ()  # may also name a file that cannot be collected
    retries: int = 0
    retry_cap: int | None = None
    mute: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    fail_on_flaky: bool = False
    fail_on_new_skips: bool = False
    tests_for: tuple[tuple[str, tuple[str, ...]], ...] = ()  # by ref, the names that the change since then calls for

    def test(self, name):
        return next(test for test in self.tests if test.name == name)

    def parts(self, one, other):
        """Whether `isolate` keeps these two tests in different processes."""
        return one[0] != other[0] and (one[0] in self.isolated or other[0] in self.isolated)


@dataclass(frozen=True)
class Fault:
    """One of "lose worker", "lose host", "sicken card", "lose exit", "cancel" and "kill".

    `at` counts the run's executions. For "lose exit" it counts exits, for "cancel" tenths of a second, and for "kill"
    the hundredths of the journal that are left.
    """

    kind: str
    at: int

    @property
    def counts(self):
        return self.kind not in ("cancel", "kill")


@dataclass(frozen=True)
class Run:
    out: int
    cells: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # of tests or files
    changed_since: str | None = None
    shard: tuple[int, int] | None = None
    with_runs: tuple[int, ...] = ()
    repeat: int = 1
    variable: str = ""  # the files that PYTEST_ADDOPTS leaves, a letter for each
    max_failures: int | None = None
    faults: tuple[Fault, ...] = ()
    without_baseline: bool = False


@dataclass(frozen=True)
class Rerun:
    out: int
    of: int
    cells: tuple[str, ...] = ()
    variable: str = ""
    max_failures: int | None = None
    faults: tuple[Fault, ...] = ()
    without_baseline: bool = False


@dataclass(frozen=True)
class Merge:
    out: int
    of: tuple[int, ...]
    without_baseline: bool = False


@dataclass(frozen=True)
class Edit:
    """Gives a test another script. An empty one deletes the test."""

    cell: str
    test: str
    script: tuple[str, ...]
    commit: bool = False


@dataclass(frozen=True)
class Undo:
    """Goes back to the source before the last edit."""


@dataclass(frozen=True)
class Scenario:
    seed: int
    cells: tuple[Cell, ...]
    steps: tuple[Run | Rerun | Merge | Edit | Undo, ...]
    cards: tuple[int, ...] = (1,)  # by host
    baseline: bool = False  # a run of the base branch, in which every test passed


@dataclass(frozen=True, eq=False)
class Source:
    """One state of the project's files."""

    cells: dict[str, Cell]
    number: int = 0
    commit: int = 0  # the number of the source that was last committed

    def edited(self, edit, number):
        cells = dict(self.cells)
        if cell := cells.get(edit.cell):
            tests = (replace(test, script=edit.script) if test.name == edit.test else test for test in cell.tests)
            cells[cell.name] = replace(cell, tests=tuple(test for test in tests if test.script))
        return Source(cells, number, number if edit.commit else self.commit)


def named(tests, names):
    """A name is that of a test or of its file."""
    return {test for test in tests if test in names or test[0] in names}
