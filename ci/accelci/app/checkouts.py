"""Other revisions of the source, each checked out beside the user's tree and never in it."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from accelci.agent.guard import remove_folder
from accelci.app.workspace import Workspace
from accelci.backends import folder_cache
from accelci.backends.base import digest_of
from accelci.backends.borrowed_clone import check_out
from accelci.backends.workspace import OtherRevision
from accelci.ci_job import ci_job
from accelci.cleanup.copies import guard_copies
from accelci.config.document import check_inside, shown
from accelci.config.settings import Runner, Suite
from accelci.errors import UsageError
from accelci.git import GitError, git_or_none, top_level
from accelci.model import Selection
from accelci.plan.cells import Cell, Plan
from accelci.plan.load import load_plan


class UnusableRevision(UsageError):
    """A revision cannot be checked out, or a test of it would not really be of its code."""


def commit_of(top: Path, ref: str, flag: str) -> str:
    """Its full id. `flag` is the option that named it."""
    if commit := git_or_none(top, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"):
        return commit
    raise UsageError(f"{flag}: this repository has no commit {ref!r}.{shallow_advice(top)}")


def shallow_advice(top: Path) -> str:
    """Empty where the clone has its whole history."""
    if git_or_none(top, "rev-parse", "--is-shallow-repository") != "true":
        return ""
    how = f"Check it out with {ci_job().fetch_advice}" if ci_job().service else "Run `git fetch --unshallow`"
    return f" It is a shallow clone, which lacks older commits. {how}."


@dataclass(frozen=True, kw_only=True)
class Checkout(Workspace):
    """A workspace at another commit. Its plans have the user's cells, with that commit's source."""

    origin: Workspace  # the user's
    commit: str
    place: OtherRevision
    own_workflow: bool = False  # its suites, images and `env` are those of that commit, where that has the cell

    @cached_property
    def top(self) -> Path:
        return self.place.tree

    def plan(self, selection: Selection | None = None, done: Collection[str] = ()) -> Plan:
        return self.moved(self.origin.plan(selection, done))

    def moved(self, plan: Plan) -> Plan:
        """A plan of the user's workspace, for this commit. Raises UnusableRevision."""
        own = self._own_cells(plan)
        cells = (self._cell(cell, own.get(cell.name)) if cell.info.selected else cell for cell in plan.cells)
        return replace(plan, cells=tuple(cells), file=self.place.moved(plan.file))

    def _own_cells(self, plan: Plan) -> dict[str, Cell]:
        """None where the user has edited the workflow, or the commit has none that this release can read."""
        defining = {self.origin.top / name for cell in plan.selected for name in cell.info.files}
        edited = {self.origin.top / name for name in self.origin.revision.uncommitted} if self.own_workflow else ()
        file = self.place.moved(plan.file)
        if self.own_workflow and plan.trusted_ref is None and defining.isdisjoint(edited) and file != plan.file:
            with contextlib.suppress(UsageError):
                own = {cell.name: cell for cell in load_plan(file, Selection()).cells}
                if all(cell.name in own and own[cell.name].suite.needs == cell.suite.needs for cell in plan.selected):
                    return own
        return {}

    def _cell(self, cell: Cell, own: Cell | None) -> Cell:
        if not cell.suite.source.is_relative_to(self.place.users_tree):
            return cell  # such as a library that the suite needs
        suite, runner = own.suite if own else self._suite(cell.suite), self._runner(cell.runner)
        if own:  # the rest of a runner describes machines, as they are today
            runner = runner.model_copy(update={"image": own.runner.image or runner.image, "env": own.runner.env})
        self._check(cell.name, suite, runner)
        return replace(cell, suite=suite, runner=runner, other_revision=self.place)

    def _if_there(self, path: Path) -> Path:
        """What the commit lacks, such as data or a new requirement file, stays the user's."""
        return moved if os.path.lexists(moved := self.place.moved(path)) else path

    def _suite(self, suite: Suite) -> Suite:
        moved = self.place.moved
        paths = tuple(str(moved(Path(path))) if os.path.isabs(path) else path for path in suite.paths)
        tops = {"source": moved(suite.source), "root": moved(suite.root)}
        return suite.model_copy(
            update={**tops, "paths": paths, "requirements": tuple(map(self._if_there, suite.requirements))}
        )

    def _runner(self, runner: Runner) -> Runner:
        mounts = (each.model_copy(update={"source": str(self._if_there(Path(each.source)))}) for each in runner.mounts)
        return runner if runner.hosts else runner.model_copy(update={"mounts": tuple(mounts)})

    def _check(self, cell: str, suite: Suite, runner: Runner) -> None:
        def refuse(why: str) -> UnusableRevision:
            return UnusableRevision(f"{cell} cannot test the commit {self.commit[:12]}: {why}")

        tree, users = self.top, self.place.users_tree
        if self.trusted_ref is not None:  # an earlier commit of a fork may have a link where its last has none
            mounted = (Path(mount.source) for mount in runner.mounts)
            for path in (suite.source, suite.root, *suite.requirements, *mounted):
                check_inside(path, tree if path.is_relative_to(tree) else None, refuse)
        if not suite.source.is_dir():
            raise refuse(f"it has no folder {os.path.relpath(suite.source, tree)}.")
        if not suite.build and not suite.root.is_dir():
            raise refuse(f"it has no folder {os.path.relpath(suite.root, tree)}. Give the suite a `build` to make it.")
        if not suite.build and suite.kind == "ctest" and not suite.root.is_relative_to(tree):
            raise refuse(f"{suite.root} was built from your own tree. Give the suite a `build`.")
        command = suite.command if isinstance(suite.command, tuple | list) else [suite.command]
        scripts = " ".join(filter(None, [suite.setup, suite.build, *command, *suite.args]))
        for named in re.findall(rf"(?<![\w./-]){re.escape(str(users))}(?![\w.-])[^\s\"';:)]*", scripts):
            if os.path.lexists(self.place.moved(Path(named))):
                raise refuse(f"the suite names {named}, which is in your own tree. Start the path at $ACCELCI_SOURCE.")


class Checkouts:
    """Owns the checkouts of one repository's commits. They go when it is closed, or when accelci is killed."""

    def __init__(self, workspace: Workspace, source: Path | None = None) -> None:
        """The repository is that of `source`, which is a suite's. By default it is that of the workflow."""
        folder = source or workspace.workflow.parent
        if (top := top_level(folder)) is None:
            raise UsageError(f"{shown(folder.absolute())} is in no git repository, so it has no other revision.")
        self.top, self._workspace = top, workspace
        self._held = contextlib.ExitStack()

    def __enter__(self) -> "Checkouts":
        self._guard = guard_copies()
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        self._guard.dismiss()

    def clear(self) -> None:
        """Removes all that it has made so far."""
        self._held.close()

    def at(self, commit: str, *, own_workflow: bool = False) -> Checkout:
        """A new one for each call. Raises UnusableRevision."""
        origin = self._workspace
        trusted = origin.trusted_ref is None
        with folder_cache.writing():
            place = OtherRevision(self.top, self._held.enter_context(scratch_beside(self.top)))
            try:
                check_out(self.top, commit, place.tree, trusted=trusted)
            except GitError as error:
                raise UnusableRevision(f"cannot check out the commit {commit[:12]}: {error}") from None
            # `..` leads to the same neighbours, as in `-e ../common`.
            for entry in self.top.parent.iterdir() if trusted and os.access(self.top.parent, os.R_OK) else ():
                if entry != self.top and entry.name != ".git":
                    (place.tree.parent / entry.name).symlink_to(entry)
        return Checkout(
            workflow=place.moved(origin.workflow.parent.resolve() / origin.workflow.name),
            trusted_ref=origin.trusted_ref,
            paths=origin.paths,
            origin=origin,
            commit=commit,
            place=place,
            own_workflow=own_workflow,
        )


@contextlib.contextmanager
def scratch_beside(top: Path) -> Iterator[Path]:
    """An empty folder. The same few paths come again, since environments and caches are kept by their source's path."""
    for slot in itertools.count():
        folder = folder_cache.folder_of("checkouts") / f"{digest_of(top)}-{slot}"
        if (handle := folder_cache.claim(folder, f"another revision of {top}", alone=True)) is not None:
            break
    assert handle is not None
    try:
        remove_folder(str(folder / "files"))  # a killed run's
        (folder / "files").mkdir()
        yield (folder / "files").resolve()
    finally:
        remove_folder(str(folder))
        os.close(handle)
