"""Selection by change: which files changed, and what that means for a cell."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.config.patterns import filter_matches, is_plain, path_matches
from accelci.git import GitError, git, git_or_none
from accelci.plan.cells import Cell
from accelci.plan.git import uncommitted


@dataclass(frozen=True)
class Change:
    since: str
    top: Path
    files: tuple[str, ...] = ()  # relative to `top`
    unknown: str = ""  # why git cannot tell


@dataclass(frozen=True)
class Effect:
    affected: bool
    why: str
    only: tuple[str, ...] | None = None


def find_change(source: Path, since: str) -> Change:
    """What `since...HEAD` changed, and what is not committed yet. A rename counts under both names."""
    try:
        top = Path(git(source, "rev-parse", "--show-toplevel"))
        if git(top, "rev-parse", "--is-shallow-repository") == "true":
            raise GitError("the clone is shallow (check it out with fetch-depth: 0)")
        commit = git_or_none(top, "rev-parse", "--verify", "--quiet", f"{since}^{{commit}}") if _is_ref(since) else None
        if not commit:
            raise GitError(f"the base {since!r} is not in this repository")
        if not (base := git_or_none(top, "merge-base", commit, "HEAD")):
            raise GitError(f"{since!r} and HEAD have no commit in common")
        committed = git(top, "diff-tree", "-r", "-z", "--name-only", "--ignore-submodules=none", base, "HEAD")
        return Change(since, top, tuple(sorted({*committed.split("\0"), *uncommitted(top)} - {""})))
    except GitError as error:
        return Change(since, source, unknown=str(error))


def _is_ref(text: str) -> bool:
    return not text.startswith(("-", "^"))


def effect_on(cell: Cell, change: Change, own_files: Collection[Path]) -> Effect:
    """`own_files` define the cell: the workflow, and its runner's, suite's and lists' files."""
    if change.unknown:
        return Effect(True, f"the change is not known: {change.unknown}")
    own = {str(file.relative_to(change.top)) for file in own_files if file.is_relative_to(change.top)}
    if edited := [file for file in change.files if file in own]:
        return Effect(True, f"{edited[0]} changed, which defines it")
    matches = []
    for role, when in (("suite", cell.suite.when), ("runner", cell.runner.when)):
        if when:
            matches.append({file for file in change.files if filter_matches(when, file)})
            if not matches[-1]:
                return Effect(False, f"no change since {change.since} matches its {role}'s 'when'")
    # Where each filter is met by another file, none can be dismissed as not this cell's.
    files = sorted(set(change.files).intersection(*matches) or set().union(*matches))
    why = f"{_some(files)} changed" if matches else "it has no 'when'"
    return _narrowed(cell, files, why) if cell.suite.tests_for and files else Effect(True, why)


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
