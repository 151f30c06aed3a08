"""`accelci rerun`: what of an earlier run is run again, and what is carried over.

That run is on this machine, or it is a pull request's latest, fetched beside a work tree of the commit that it tested.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from accelci import events
from accelci.app.execute import prepare_run
from accelci.app.publish import Destination
from accelci.app.workspace import Workspace
from accelci.causes import Why
from accelci.dispatch.cell.selection import scope_of
from accelci.dispatch.options import Options
from accelci.errors import UsageError
from accelci.git import NO_HOOKS, GitError, git, git_or_none, remote_path, submodule_commits, top_level
from accelci.github.context import commit_id
from accelci.github.pulls import Pull, PullRun, download_latest, get_pull, load_as_data
from accelci.model import CellResult, Run, RunInfo, Scope, Selection
from accelci.names import did_you_mean
from accelci.plan.cells import Cell
from accelci.plan.shards import ShardTests
from accelci.report.text import spelled
from accelci.results.carry import CellInput, imported, inherited_skips
from accelci.results.folder import ON_FAILURE, WITHHELD, RunFolder
from accelci.results.verdict import Owed, owed
from accelci.suites.narrowing import narrowing_variable

_DIGEST = re.compile(r"(?:(?P<name>[\w][\w./:-]*)@)?sha256:[0-9a-f]{64}", re.ASCII)
_MASKED = re.compile(r"\*\*\*(\w+)[\w.~]*\*\*\*")


def _with_needs(names: Collection[str], planned: Mapping[str, Cell], earlier: Run) -> set[str]:
    """The named cells, and those that they need."""
    held = {cell.name for cell in earlier.cells}
    if unknown := [name for name in names if name not in held]:
        raise UsageError(f"run {spelled(earlier.info.id)} has no cell {unknown[0]!r}. {did_you_mean(unknown[0], held)}")
    wanted = set(names)
    for cell in reversed(list(planned.values())):  # a cell comes after those that it needs
        if cell.name in wanted:
            wanted |= {other.name for other in planned.values() if other.info.suite in cell.suite.needs}
    return wanted


@dataclass(frozen=True, kw_only=True)
class PreviousRun:
    """The run to repeat, and where its workflow is now."""

    folder: RunFolder
    run: Run
    workflow: Path
    fetched: PullRun | None = None  # from a pull request; `workflow` is then in its own tree

    @classmethod
    def open(cls, path: Path | None) -> "PreviousRun":
        """The workflow is looked for as it was typed, first from here and then from where it was typed."""
        folder = RunFolder.open(path)
        run = folder.load()
        if run.info.workflow_file is None:
            raise UsageError(f"{folder.path} holds results of other tools only, so there is no workflow to run again.")
        typed = Path(run.info.workflow_file)
        for workflow in (typed, Path(run.info.folder or ".", typed)):
            if workflow.is_file() or (run.info.paths and (workflow.parent / run.info.paths[0]).exists()):
                return cls(folder=folder, run=run, workflow=workflow)
        raise UsageError(f"the run's workflow {typed} is not here. Start accelci in the folder that holds it.")


def _withholds(artifacts: Path) -> bool:
    return any(not str(note.relative_to(artifacts)).startswith(ON_FAILURE) for note in artifacts.rglob(f"*{WITHHELD}"))


def _suppliers_of_withheld(source: PreviousRun, planned: Mapping[str, Cell], due: Collection[str]) -> list[CellResult]:
    """The passed cells that must run again, since `due` need an artifact that held a secret and was not kept."""
    passed = [cell for cell in source.run.cells if cell.verdict == "passed" and cell.name in planned]
    lacking = [cell for cell in passed if _withholds(source.folder.artifacts(cell.name))]
    found, queue = list[CellResult](), [*due]
    for name in queue:  # grows as it goes
        needs = planned[name].suite.needs
        more = [cell for cell in lacking if planned[cell.name].info.suite in needs and cell not in found]
        found += more
        queue += (cell.name for cell in more)
    return found


class Rerun:
    """Owns the choice of what runs again and what is carried over. `planned` is the new run."""

    def __init__(self, source: PreviousRun, only: Collection[str], options: Options, out: Path | None) -> None:
        self._source, self._earlier = source, source.run
        earlier, workflow = source.run.info, source.workflow
        if earlier.untrusted and earlier.trusted_ref is None:
            raise UsageError("the run is untrusted, and records no base. Start it with `accelci run --untrusted`.")
        workspace = Workspace(workflow, earlier.trusted_ref if earlier.untrusted else None, out, earlier.paths)
        asked = earlier.selection
        plan = workspace.plan(Selection(changed_since=asked.changed_since, event=asked.event, labels=asked.labels))
        planned = {cell.name: cell for cell in plan.cells}
        wanted = _with_needs(only, planned, source.run) if only else None
        unfinished = [cell for cell in source.run.cells if cell.verdict != "passed"]
        if gone := [
            cell.name for cell in unfinished if cell.name not in planned and (not wanted or cell.name in wanted)
        ]:
            raise UsageError(f"{workflow} has no cell {gone[0]!r}, which is to be run again. Start a new run instead.")
        left = {each.name: owed(each, planned[each.name].info, earlier) for each in unfinished if each.name in planned}
        for cell in _suppliers_of_withheld(source, planned, left):
            left[cell.name] = owed(cell, planned[cell.name].info, earlier)
        # A job's untracked files, such as what it downloaded, are no part of the commit.
        digest = earlier.source_digest if source.fetched and not earlier.dirty else workspace.revision.digest
        new_cells = planned.keys() - {cell.name for cell in earlier.cells}
        self._edited = digest != earlier.source_digest or earlier.mixed or bool(new_cells)
        selection = replace(earlier.selection, repeat=1, tests=()) if earlier.merged else earlier.selection
        if self._edited:
            plan = workspace.plan(selection)
            options, cells = self._failures_first(options, left, selection), tuple(cell.info for cell in plan.cells)
            due = {cell.name for cell in plan.selected}
        else:
            options, cells, due = self._only_what_is_owed(options, left, planned), earlier.cells, set(left)
        self._run_now = due & wanted if wanted else due
        self._warnings: list[str] = []
        plan = replace(plan, selection=selection, cells=tuple(map(self._as_planned_now, plan.cells)))
        new = prepare_run(workspace, plan, replace(options, put_off=due - self._run_now))
        if new.plan.selected and (masked := _MASKED.search(" ".join(new.plan.selection.args))):
            raise UsageError(f"the run's arguments need the secret {masked[1]}, which this run lacks. Start a new run.")
        self._put_off = [cell for cell in new.plan.cells if cell.name in due - self._run_now]
        info = replace(new.info, source_digest=digest, cells=cells, merged=earlier.merged)
        if not self._edited:  # its results come along
            info = replace(
                info,
                debugged=earlier.debugged,
                altering_args=earlier.altering_args or info.altering_args,
                altering_addopts=tuple(dict.fromkeys((*earlier.altering_addopts, *info.altering_addopts))),
            )
        if source.fetched:
            in_tree = workflow.relative_to(top_level(workflow.parent) or workflow.parent)
            info = replace(info, workflow_file=str(in_tree), folder=str(top_level(Path.cwd())))
        self.planned = replace(new, info=info, carry=self._carry, compared=(source.run,))

    def _only_what_is_owed(self, options: Options, left: Mapping[str, Owed], planned: Mapping[str, Cell]) -> Options:
        results = [cell for cell in self._earlier.cells if cell.name in left]
        listed = (session for cell in self._earlier.cells for session in cell.sessions if session.listed)

        def enabled(cell: CellResult) -> set[str]:
            """A disabled test that the change had enabled must not now pass for skipped, even if the base is gone."""
            base_gone = self._earlier.info.selection.changed_since and not planned[cell.name].changed
            return {test.id for test in cell.tests if test.attempts or (base_gone and test.reason != "disabled")}

        return replace(
            options,
            owed=left,
            enabled={cell.name: enabled(cell) for cell in results},
            shard_tests={
                cell.name: ShardTests(cell.shares[-1], frozenset(test.id for test in cell.tests if not test.step))
                for cell in results
                if cell.shares
            },
            names_used={name for session in listed for name in session.matched},
        )

    def _failures_first(self, options: Options, left: Mapping[str, Owed], selection: Selection) -> Options:
        scope = Scope(names=selection.tests, changed_since=selection.changed_since)
        failing = {name: Owed(scope=scope, failed=each.failed) for name, each in left.items() if each.failed}
        shard_tests = {name: ShardTests(None, each.failed) for name, each in failing.items()}
        return replace(options, owed=failing, failures_first=bool(failing), shard_tests=shard_tests)

    def _as_planned_now(self, cell: Cell) -> Cell:
        cell = replace(cell, info=replace(cell.info, selected=cell.name in self._run_now))
        results = self._earlier.cells if cell.info.selected and self._source.fetched else ()
        for result in (result for result in results if result.name == cell.name):
            cell = on_recorded_image(cell, result, self._earlier.info.untrusted, self._warnings)
        return cell

    def _carry(self, folder: RunFolder) -> Iterator[events.Event]:
        earlier = self._earlier
        yield from inherited_skips([earlier])
        for warning in self._warnings:
            yield events.Notice(level="warning", text=warning)
        if self._edited:
            text = f"the source has changed since run {earlier.info.id}, so nothing is carried over. Failures go first"
            yield events.Notice(level="info", text=text)
            why = Why.CELL_NOT_CHOSEN()
            selection = self.planned.plan.selection
            asked = Scope(names=selection.tests, changed_since=selection.changed_since)
            for cell in self._put_off:
                scope = scope_of(cell, asked, selection.shard, narrowing_variable(cell.inherited))
                yield events.CellScoped(cell=cell.name, scope=scope)
                yield events.PassedOver(
                    cell=cell.name, tests=(), outcome="not_run", reason="stopped", message=str(why), cause=why
                )
                yield events.CellFinished(cell=cell.name)
            return
        if not self._run_now:
            yield events.Notice(level="info", text=f"nothing in run {earlier.info.id} is left to run again")
        for result in earlier.cells:
            yield from imported([CellInput(self._source.folder, earlier, result)], result.name, folder, marked=True)
            if result.name not in self._run_now:
                yield events.CellFinished(cell=result.name)


def on_recorded_image(cell: Cell, result: CellResult, untrusted: bool, warnings: list[str]) -> Cell:
    image = cell.runner.image
    if not image:
        return cell
    recorded = {versions["image"] for versions in result.versions.values() if "image" in versions}
    digest = _DIGEST.fullmatch(next(iter(recorded))) if len(recorded) == 1 else None
    if digest is None:
        warnings.append(f"{cell.name} records no single digest of its image, so it runs on today's {image}")
        return cell
    # A fork wrote the record. It may name a version of the base's image, and no other image.
    if untrusted and _image_repository(digest["name"] or "") != _image_repository(image):
        record = "names another image" if digest["name"] else "has only the id of an image that no registry holds"
        warnings.append(f"{cell.name} is untrusted, and its record {record}, so it runs on today's {image}")
        return cell
    pull = "never" if digest["name"] is None or cell.runner.pull == "never" else "missing"  # an id cannot be pulled
    return replace(cell, runner=cell.runner.model_copy(update={"image": digest[0], "pull": pull}))


def _image_repository(image: str) -> str:
    name = re.sub(r":[^:/]*$", "", image.partition("@")[0])
    return name.removeprefix("docker.io/").removeprefix("library/")


@contextlib.contextmanager
def fetched(repo: str | None, number: int, say: Callable[[str], None]) -> Iterator[PreviousRun]:
    top = top_level(Path.cwd())
    if top is None:
        raise UsageError("--pr needs a clone of the repository. Start accelci in one.")
    remotes = _remotes(top)
    repo = repo or os.environ.get("GITHUB_REPOSITORY") or remotes.get("upstream") or remotes.get("origin")
    with tempfile.TemporaryDirectory(prefix="accelci-pr-", ignore_cleanup_errors=True) as scratch:
        tree = Path(scratch).resolve() / "tree"
        try:
            yield _fetch(Destination(repo, say), number, top, tree)
        finally:
            git_or_none(top, "worktree", "remove", "--force", "--force", str(tree))


def _fetch(github: Destination, number: int, top: Path, tree: Path) -> PreviousRun:
    pull = get_pull(github.api(), github.repository, number)
    upload = download_latest(github.api(), pull, tree.with_name("run"))
    folder = RunFolder.open(tree.with_name("run"))
    run = load_as_data(folder)
    untrusted = pull.from_fork or run.info.untrusted
    whose = ", which is untrusted" if untrusted else ""
    github.say(f"Fetched run {run.info.id[:80]} of #{number}{whose}, from workflow run {upload.id}.")
    if run.info.commit is None or run.info.workflow_file is None:
        raise UsageError(f"the run of #{number} records no commit or no workflow, so it cannot be repeated.")
    try:
        base = _check_out(pull, commit_id(run.info.commit), top, tree)
    except GitError as error:
        raise UsageError(
            f"cannot check out {run.info.commit[:12]}, which the run of #{number} tested: {error}"
        ) from None
    return PreviousRun(
        folder=folder,
        run=replace(run, info=replace(run.info, untrusted=untrusted, trusted_ref=base if untrusted else None)),
        workflow=_workflow_in_tree(run.info, tree),
        fetched=PullRun(pull=pull, workflow_run=upload.id, run=run),
    )


def _remotes(top: Path) -> dict[str, str]:
    """The repository that each stands for."""
    paths = {name: remote_path(top, name) for name in git(top, "remote").split()}
    return {name: path for name, path in paths.items() if path and path.count("/") == 1}


def _check_out(pull: Pull, commit: str, top: Path, tree: Path) -> str:
    """Returns the tip of the base branch."""
    named = [name for name, repository in _remotes(top).items() if repository.lower() == pull.repository.lower()]
    source = named[0] if named else pull.clone_url  # a remote of the user's comes with their way to log in

    def fetch(ref: str) -> str:
        git(top, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--", source, ref)
        return git(top, "rev-parse", "--verify", "FETCH_HEAD^{commit}")

    base = fetch(f"refs/heads/{pull.base_branch}")
    if git_or_none(top, "cat-file", "-e", f"{commit}^{{commit}}") is None:
        fetch(commit)
    if commit != pull.head and not _is_test_merge(top, commit, base, pull.head):
        raise UsageError(
            f"the run of #{pull.number} tested {commit[:12]}, which is neither its head nor a merge of that "
            f"into {pull.base_branch}. Run its workflow again."
        )
    git(top, *NO_HOOKS, "worktree", "add", "--quiet", "--detach", str(tree), commit)
    if pull.from_fork:
        _check_out_known_submodules(pull, tree, base)
    elif _submodule_list(tree, commit):
        git(tree, *NO_HOOKS, "submodule", "--quiet", "update", "--init", "--recursive")
    return base


def _submodule_list(repository: Path, commit: str) -> str | None:
    return git_or_none(repository, "rev-parse", "--verify", "--quiet", f"{commit}:.gitmodules")


def _check_out_known_submodules(pull: Pull, tree: Path, trusted: str | None, prefix: str = "") -> None:
    """At each level, only from the addresses that the base has there. `trusted` is the base's commit of this level.

    A fork can move a submodule to a commit of its own, whose `.gitmodules` could name any host.
    """
    if not (listed := _submodule_list(tree, "HEAD")):
        return
    if trusted and git_or_none(tree, "cat-file", "-e", f"{trusted}^{{commit}}") is None:
        git(tree, *NO_HOOKS, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "origin", trusted)
    if not trusted or listed != _submodule_list(tree, trusted):
        raise UsageError(
            f"#{pull.number} changes {prefix}.gitmodules, so its submodules are not fetched and its source is not "
            "whole. Review it, and push it to a branch of the repository."
        )
    git(tree, *NO_HOOKS, "submodule", "--quiet", "update", "--init")
    of_base = submodule_commits(tree, trusted)
    for path in submodule_commits(tree, "HEAD"):
        if (tree / path / ".git").exists():  # not with `update = none`
            _check_out_known_submodules(pull, tree / path, of_base.get(path), f"{prefix}{path}/")


def _is_test_merge(top: Path, commit: str, base: str, head: str) -> bool:
    header = git(top, "cat-file", "commit", commit).partition("\n\n")[0]  # a shallow clone hides parents elsewhere
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    return parents[1:] == [head] and git_or_none(top, "merge-base", "--is-ancestor", parents[0], base) is not None


def _workflow_in_tree(info: RunInfo, tree: Path) -> Path:
    """The run knows where it was on another machine, and not where the repository began there."""
    typed = PurePosixPath(info.workflow_file or "")
    parts = PurePosixPath(os.path.normpath(PurePosixPath("/", info.folder or "") / typed)).parts[1:]
    for start in range(len(parts)):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = tree.joinpath(*parts[start:])
            if path.is_file() and path.resolve().is_relative_to(tree):
                return path
    raise UsageError(f"the commit that the run tested does not hold its workflow, {str(typed)[:200]!r}.")
