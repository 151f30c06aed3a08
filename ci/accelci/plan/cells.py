"""A workflow's cells, and which of them run: chosen by name, trigger and change, each with the reason."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path

from accelci.backends.base import WorkspaceSpec, digest_of
from accelci.backends.workspace import OtherRevision
from accelci.ci_job import ci_job
from accelci.config.notations import filter_matches, is_plain, path_matches
from accelci.config.settings import Runner, Suite, Trigger
from accelci.errors import UsageError
from accelci.git import GitError, changed_between, git
from accelci.model import CellInfo, Selection
from accelci.names import did_you_mean
from accelci.plan.merge_base import merge_base
from accelci.plan.named_paths import cells_without
from accelci.plan.revision import uncommitted


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One suite on one runner, with one value of each further axis."""

    info: CellInfo
    suite: Suite
    runner: Runner
    axes: dict[str, str] = field(default_factory=dict)  # the further ones
    only: tuple[str, ...] | None = None  # names or globs that the change maps to; None for every test
    changed: tuple[str, ...] = ()  # the changed files, relative to the repository
    typed_args: tuple[str, ...] = ()  # the end of its suite's `args`, which the command line has added
    named_paths: dict[str, list[str]] = field(default_factory=dict)  # what each test name means, within its source
    other_revision: OtherRevision | None = None  # where its source is not the user's own tree
    own_copy: bool = False  # with no build, it still gets a workspace that no other cell writes to

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def inherited(self) -> dict[str, str]:
        """The variables that its tests get from accelci's own environment. A container gets only the `secrets`."""
        names = os.environ if self.runner.backend == "local" else self.runner.secrets
        written = self.runner.env | self.suite.env
        return {name: os.environ[name] for name in names if name in os.environ and name not in written}

    def likeness(self, other: "Cell") -> int:
        """On how many axes the two agree, the runner among them."""
        return (self.info.runner == other.info.runner) + len(self.axes.items() & other.axes.items())

    def place_for(self, supplier: "Cell") -> Path:
        """Where it gets the artifacts of a cell that it needs: where they were made, if that is in its source."""
        return supplier.suite.root if supplier.suite.root.is_relative_to(self.suite.source) else self.suite.root


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A workflow's cells in the order of their needs, each marked as selected or not."""

    name: str
    file: Path
    timeout: float
    selection: Selection
    cells: tuple[Cell, ...]  # all of them, selected or not
    excluded: dict[str, str] = field(default_factory=dict)  # why `exclude` removed a combination, by its name
    trusted_ref: str | None = None  # for a fork's checkout: the commit that the runners come from
    paths: tuple[str, ...] = ()  # what pytest is given, where `file` does not exist
    trigger_labels: frozenset[str] = frozenset()  # those that any suite's `trigger` names, in a fork's base too

    @property
    def selected(self) -> tuple[Cell, ...]:
        return tuple(cell for cell in self.cells if cell.info.selected)

    @property
    def final(self) -> tuple[Cell, ...]:
        """The selected cells that no other one needs."""
        needed = {suite for cell in self.selected for suite in cell.suite.needs}
        return tuple(cell for cell in self.selected if cell.info.suite not in needed)

    def workspace_of(self, cell: Cell) -> WorkspaceSpec:
        """Each build has one. So has each cell that writes results or artifacts, and each set of artifacts received."""
        suite, runner = cell.suite, cell.runner
        needed = (other for other in self.cells if other.info.suite in suite.needs and other.suite.handed_on)
        suppliers = sorted(needed, key=cell.likeness, reverse=True)
        outputs = [suite.root / glob for glob in (*suite.results, *suite.all_artifacts)]
        # A prebuilt CTest folder names its own path, so it is used where it is, unless another cell writes there too.
        writers = (other for other in self.selected if other.suite.all_artifacts and other.suite.root == suite.root)
        as_it_is = suite.kind == "ctest" and all(other.name == cell.name for other in writers)
        alone = outputs or (cell.own_copy and not suite.build)
        if not suite.build and not suppliers and (as_it_is or not alone):
            return WorkspaceSpec()
        build = suite.build, suite.root, runner.vendor, runner.env | suite.env, suite.caches
        key = digest_of(build, [other.name for other in suppliers], cell.name if alone else None)
        received = [cell.place_for(other) / glob for other in suppliers for glob in other.suite.handed_on]
        hands_on = bool(suite.handed_on) and any(cell.info.suite in other.suite.needs for other in self.cells)
        return WorkspaceSpec(key, (*outputs, *received), hands_on)


def trigger_labels(cells: Iterable[Cell]) -> frozenset[str]:
    return frozenset(label for cell in cells if cell.suite.trigger for label in cell.suite.trigger.labels)


@dataclass(frozen=True)
class Change:
    """The files that differ from a base commit, or why git cannot tell."""

    since: str
    top: Path
    files: tuple[str, ...] = ()  # relative to `top`
    unknown: str = ""  # why git cannot tell


@dataclass(frozen=True)
class Effect:
    """Whether a change affects a cell, why, and which of its tests."""

    affected: bool
    why: str
    only: tuple[str, ...] | None = None


def select(
    cells: Sequence[Cell],
    selection: Selection,
    own_files: Mapping[str, Collection[Path]],
    done: Collection[str],
    workflow: Path,
    kept: Mapping[str, Cell] | None = None,
) -> list[Cell]:
    """`kept` holds the cells that a fork's base owes, by name."""
    _check_names(cells, selection)
    left_out = {cell.name: why for cell in cells if (why := _why_not_asked(cell, selection))}
    if len(left_out) == len(cells):
        raise UsageError("the selection leaves no cell: nothing that it names runs on the chosen runners.")
    asked = {cell.name: (cell.info.suite, cell.suite) for cell in cells if cell.name not in left_out}
    left_out |= dict.fromkeys(cells_without(selection, asked, workflow), "it has none of the named tests")
    by_hand = asked.keys() - left_out.keys() if selection.suites or selection.cells or selection.tests else ()
    change_in = None if selection.changed_since is None else changes_since(selection.changed_since)
    cells = with_due(cells, selection, own_files, change_in, by_hand, kept)
    if selection.hosted_only:
        cells = _hosted_only(cells)
    chosen = {cell.name for cell in cells if cell.name not in left_out and cell.info.due}
    owed = [cell for cell in cells if cell.info.due]
    needed = _needed(owed, chosen, selection.runners, done)

    def decided(cell: Cell) -> Cell:
        if cell.name in chosen or not cell.info.due:
            return cell
        why = needed.get(cell.name) or left_out[cell.name]
        return replace(cell, info=replace(cell.info, selected=cell.name in needed, why=why))

    return [decided(cell) for cell in cells]


def _check_names(cells: Sequence[Cell], selection: Selection) -> None:
    for role, asked, valid in (
        ("suite", selection.suites, {cell.info.suite for cell in cells}),
        ("runner", selection.runners, {cell.info.runner for cell in cells}),
        ("cell", selection.cells, {cell.name for cell in cells}),
    ):
        for name in asked:
            if name not in valid:
                raise UsageError(f"--{role}: the matrix has no {role} {name!r}. {did_you_mean(name, valid)}")


def _why_not_asked(cell: Cell, selection: Selection) -> str:
    named = cell.info.suite in selection.suites or cell.name in selection.cells
    flags = [flag for flag, given in (("--suite", selection.suites), ("--cell", selection.cells)) if given]
    if flags and not named:
        return f"not chosen by {' or '.join(flags)}"
    return "not chosen by --runner" if selection.runners and cell.info.runner not in selection.runners else ""


def with_due(
    cells: Sequence[Cell],
    selection: Selection,
    own_files: Mapping[str, Collection[Path]],
    change_in: Callable[[Path], Change] | None,
    by_hand: Collection[str] = (),
    kept: Mapping[str, Cell] | None = None,
) -> list[Cell]:
    """Judges the whole workflow, so that jobs which each run a part of it agree on what is owed.

    A cell waits for its trigger unless it was named `by_hand`, a cell that is due needs it, or it is `kept`.
    """
    effects, awaited = dict[str, Effect](), dict[str, Trigger]()
    for cell in cells:
        change = change_in(cell.suite.source) if change_in else None
        effect = _effect_on(cell, change, own_files[cell.name]) if change else Effect(True, "")
        trigger = cell.suite.trigger
        if trigger and cell.name not in by_hand and not trigger.met_by(selection.event, selection.labels):
            awaited[cell.name] = trigger
            effect = replace(effect, affected=False, why=_waiting_for(trigger))
        effects[cell.name] = _at_least(effect, kept[cell.name].only) if kept and cell.name in kept else effect
    needed = _needed(cells, {name for name, effect in effects.items() if effect.affected})
    judged = []
    for cell in cells:
        effect = effects[cell.name]
        due = effect.affected or cell.name in needed
        info = replace(cell.info, selected=due, why=needed.get(cell.name, effect.why))
        if not due and (trigger := awaited.get(cell.name)):
            info = replace(info, awaited_events=trigger.events, awaited_labels=trigger.labels)
        elif not due:
            info = replace(info, unaffected=True)
        changed = change_in(cell.suite.source).files if change_in else ()
        judged.append(replace(cell, info=info, only=effect.only, changed=changed))
    return judged


def _waiting_for(trigger: Trigger) -> str:
    each = [*(f"the event {event}" for event in trigger.events), *(f"the label '{label}'" for label in trigger.labels)]
    return f"it waits for {' or '.join(each)}"


def _at_least(effect: Effect, owed: tuple[str, ...] | None) -> Effect:
    """`owed` are the tests that a fork's base asks for, or None for every test."""
    if effect.affected and (effect.only is None or (owed is not None and {*owed} <= {*effect.only})):
        return effect
    only = None if owed is None else tuple(dict.fromkeys((*owed, *(effect.only or ()))))
    return Effect(True, "the base branch asks for it", only)


def _hosted_only(cells: Sequence[Cell]) -> list[Cell]:
    """Leaves out the cells that could only queue, and those that need them. A cell comes after what it needs."""
    judged: list[Cell] = []
    lacking: set[str] = set()
    for cell in cells:
        why = "the repository has no self-hosted runner" if cell.runner.self_hosted else ""
        hosted = {other.info.suite for other in judged if other.name not in lacking}
        if not why and (missing := [suite for suite in cell.suite.needs if suite not in hosted]):
            why = f"it needs {missing[0]}, which needs a self-hosted runner"
        if why:
            lacking.add(cell.name)
        if why and cell.info.due:
            cell = replace(cell, info=replace(cell.info, selected=False, lacks_runner=True, why=why))
        judged.append(cell)
    if len(lacking) == len(cells):
        raise UsageError(
            "--hosted-only leaves no cell: all need a runner labelled `self-hosted`. "
            "If the repository has one, set its variable ACCELCI_SELF_HOSTED to true."
        )
    return judged


def _needed(
    cells: Sequence[Cell], chosen: Collection[str], runners: Collection[str] = (), done: Collection[str] = ()
) -> dict[str, str]:
    """The further cells that the chosen ones wait for, each with why. They stay on `runners` where they can."""
    needed: dict[str, str] = {}
    seen = set(done)
    waiting = [cell for cell in cells if cell.name in chosen]
    for cell in waiting:  # grows as it goes
        for suite in cell.suite.needs:
            if suite in seen:
                continue
            seen.add(suite)
            everywhere = [other for other in cells if other.info.suite == suite]
            for other in [other for other in everywhere if other.info.runner in runners] or everywhere:
                if other.name not in chosen and other.name not in done:
                    needed[other.name] = f"needed by {cell.info.suite}"
                    waiting.append(other)
    return needed


def changes_since(since: str) -> Callable[[Path], Change]:
    """The change in each suite's `source`."""
    return cache(lambda source: _find_change(source, since))


def _find_change(source: Path, since: str) -> Change:
    """What `since...HEAD` changed, and what is not committed yet. A rename counts under both names."""
    try:
        top = Path(git(source, "rev-parse", "--show-toplevel"))
        base = merge_base(top, since)
        committed = changed_between(top, base, "HEAD")
        edits = uncommitted(top)
        # What a job's steps leave in its checkout is no change that anybody made.
        if base == git(top, "rev-parse", "HEAD") and (not edits or ci_job().service):
            raise GitError(f"{since!r} already has this commit, so it would be compared with itself")
        return Change(since, top, tuple(sorted({*committed, *edits} - {""})))
    except GitError as error:
        return Change(since, source, unknown=str(error))


def _effect_on(cell: Cell, change: Change, own_files: Collection[Path]) -> Effect:
    """`own_files` define the cell: the workflow, and its runner's, suite's and lists' files."""
    if change.unknown:
        return Effect(True, f"the change is not known: {change.unknown}")
    own = {str(file.relative_to(change.top)) for file in own_files if file.is_relative_to(change.top)}
    if edited := [file for file in change.files if file in own]:
        return Effect(True, f"{edited[0]} changed, which defines it")
    matches = []
    for role, when in (("suite", cell.suite.when), ("runner", cell.runner.when)):
        if when:
            matches.append(_passing(when, change.files))
            if not matches[-1]:
                return Effect(False, f"no change since {change.since} matches its {role}'s 'when'")
    # Where each filter is met by another file, none can be dismissed as not this cell's.
    files = sorted(set(change.files).intersection(*matches) or set().union(*matches))
    why = f"{_some(files)} changed" if matches else "it has no 'when'"
    if mode := cell.suite.selects_by_use:
        return Effect(True, f"{why}; its record chooses the tests" if mode == "auto" else why)
    return _narrowed(cell, files, why) if cell.suite.tests_for and files else Effect(True, why)


@lru_cache(maxsize=64)
def _passing(when: tuple[str, ...], files: tuple[str, ...]) -> frozenset[str]:
    """The cells of a suite or of a runner share its answer."""
    return frozenset(file for file in files if filter_matches(when, file))


def _narrowed(cell: Cell, files: Sequence[str], why: str) -> Effect:
    only: dict[str, None] = {}
    tests_for = cell.suite.tests_for
    wild = [pattern for pattern in tests_for if not is_plain(pattern)]
    for file in files:
        known = [tests_for[file]] if file in tests_for and is_plain(file) else []
        known += [tests_for[pattern] for pattern in wild if path_matches(pattern, file)]
        if not known:
            return Effect(True, f"{why}; every test, since 'tests_for' does not know {file}")
        only |= dict.fromkeys(test for tests in known for test in tests)
    if not only:
        return Effect(False, f"'tests_for' maps {_some(files)} to no test")
    return Effect(True, f"{why}; only {_some(list(only))}", tuple(only))


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{', '.join(names[:2])} and {len(names) - 2} more"
