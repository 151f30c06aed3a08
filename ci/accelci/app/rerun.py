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
from accelci.dispatch.options import Options
from accelci.errors import UsageError
from accelci.git import GitError, git, git_or_none, top_level
from accelci.github.context import commit_id
from accelci.github.pulls import Pull, download_latest, get_pull, load_as_data
from accelci.github.statuses import Target
from accelci.model import CellResult, Run, RunInfo, Selection, TestResult
from accelci.names import did_you_mean
from accelci.plan.cells import Cell
from accelci.plan.shards import ShardTests
from accelci.report.text import spelled
from accelci.results.folder import RunFolder
from accelci.results.merge.cells import carry
from accelci.results.verdict import blocks

_DIGEST = re.compile(r"(?:(?P<name>[\w][\w./:-]*)@)?sha256:[0-9a-f]{64}", re.ASCII)
# A relative core.hooksPath or core.fsmonitor would name a program in the tree, which may be a fork's.
_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_REMOTE = re.compile(r"(?:\w+://[^/]+/|[^/:]+:)([^/]+/[^/]+?)(?:\.git)?/?")


def _settled(cell: CellResult, fail_on_flaky: bool) -> set[str]:
    """The tests that need not run again."""
    # A worker that died at exit casts doubt on every test that it ran. A file that could not be collected does not.
    if not cell.listed or any(test.step and not test.id.startswith("collection: ") for test in cell.tests):
        return set()
    owed = [test for test in cell.tests if test.outcome == "not_run" or blocks(test, fail_on_flaky=fail_on_flaky)]
    if not owed or any(attempt.shared_teardown for test in owed for attempt in test.attempts):
        return set()
    return {test.id for test in cell.tests} - {test.id for test in owed}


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
    target: Target | None = None  # the pull request that it was fetched from; `workflow` is then in its own tree

    @classmethod
    def open(cls, path: Path | None) -> "PreviousRun":
        """The workflow is looked for as it was typed, first from here and then from where it was typed."""
        folder = RunFolder.open(path)
        run = folder.load()
        if run.info.workflow_file is None:
            raise UsageError(f"{folder.path} holds results of other tools only, so there is no workflow to run again.")
        typed = Path(run.info.workflow_file)
        for workflow in (typed, Path(run.info.folder or ".", typed)):
            if workflow.is_file():
                return cls(folder=folder, run=run, workflow=workflow)
        raise UsageError(f"the run's workflow {typed} is not here. Start accelci in the folder that holds it.")


class Rerun:
    """Owns the choice of what runs again and what is carried over. `planned` is the new run."""

    def __init__(self, source: PreviousRun, only: Collection[str], options: Options, out: Path | None) -> None:
        self._folder, self._earlier = source.folder, source.run
        earlier, workflow = source.run.info, source.workflow
        if earlier.untrusted and earlier.trusted_ref is None:
            raise UsageError("the run is untrusted, and records no base. Start it with `accelci run --untrusted`.")
        workspace = Workspace(workflow, earlier.trusted_ref if earlier.untrusted else None, out)
        whole = workspace.plan(Selection(changed_since=earlier.selection.changed_since))
        planned = {cell.name: cell for cell in whole.cells}
        wanted = _with_needs(only, planned, source.run)
        unfinished = [c for c in self._earlier.cells if c.verdict != "passed" and (c.name in wanted or not only)]
        if gone := [cell.name for cell in unfinished if cell.name not in planned]:
            raise UsageError(f"{workflow} has no cell {gone[0]!r}, which is to be run again. Start a new run instead.")
        self._settled = {cell.name: _settled(cell, planned[cell.name].info.fail_on_flaky) for cell in unfinished}
        shard_tests = {
            cell.name: ShardTests(cell.shares[0], frozenset(test.id for test in cell.tests if not test.step))
            for cell in unfinished
            if cell.shares
        }
        self._warnings: list[str] = []
        for result in unfinished if source.target else ():
            planned[result.name] = on_recorded_image(planned[result.name], result, earlier.untrusted, self._warnings)
        selection = replace(earlier.selection, repeat=1)
        cells = (replace(c, info=replace(c.info, selected=c.name in self._settled)) for c in planned.values())
        new = prepare_run(workspace, replace(whole, selection=selection, cells=tuple(cells)), options)
        now = new.info
        if source.target:  # a job's untracked files, such as what it downloaded, are no part of the commit
            digest = now.source_digest if earlier.dirty else earlier.source_digest
            in_tree = workflow.relative_to(top_level(workflow.parent) or workflow.parent)
            now = replace(now, source_digest=digest, workflow_file=str(in_tree), folder=str(top_level(Path.cwd())))
        self._source_changed = now.source_digest != earlier.source_digest
        # A disabled test that the change had enabled must not now pass for skipped, even if the base is out of reach.
        attempted = {cell.name: {test.id for test in cell.tests if test.reason != "disabled"} for cell in unfinished}
        enabled = {} if self._source_changed else attempted
        carries = any(self._settled.values()) or len(unfinished) < len(self._earlier.cells)
        known = {cell.name for cell in earlier.cells}
        added = [replace(cell.info, selected=False) for cell in whole.cells if cell.name not in known]
        mixed = (carries and (earlier.mixed or self._source_changed)) or bool(added)
        self.planned = replace(
            new,
            info=replace(now, cells=(*earlier.cells, *added), mixed=mixed),
            options=replace(new.options, settled=self._settled, enabled=enabled, shard_tests=shard_tests),
            carry=self._carry,
            compared=(source.run,),
        )

    def _carry(self, folder: RunFolder) -> Iterator[events.Event]:
        earlier = self._earlier
        for warning in self._warnings:
            yield events.Notice(level="warning", text=warning)
        if self._source_changed:
            mixed = ": this run mixes results of both, and cannot be published" if self.planned.info.mixed else ""
            text = f"the source has changed since run {earlier.info.id}{mixed}"
            yield events.Notice(level="warning", text=text)
        if not self._settled:
            yield events.Notice(level="info", text=f"nothing in run {earlier.info.id} is left to run again")
        for cell in earlier.cells:
            again = cell.name in self._settled
            kept = [test for test in cell.tests if not again or self._keeps(cell.name, test)]
            tests = carry(self._folder, cell.name, kept, folder)
            marked = tuple(replace(test, carried_from=test.carried_from or earlier.info.id) for test in tests)
            yield events.ResultsImported(cell=cell.name, tests=marked, listed=cell.listed and not again)
            if cell.shares and (earlier.info.selection.shard or not again):
                yield events.CellSharded(cell=cell.name, shares=cell.shares)
            if not again:
                for host, versions in cell.versions.items():
                    yield events.VersionsRecorded(cell=cell.name, host=host, versions=versions)
                yield events.CellFinished(cell=cell.name)

    def _keeps(self, cell: str, test: TestResult) -> bool:
        """On the same source, a failure stands until a new attempt replaces it, even if it is not collected now."""
        return not test.step and (test.id in self._settled[cell] or not self._source_changed)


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
        base = _check_out(pull, commit_id(run.info.commit), top, tree, github.say)
    except GitError as error:
        raise UsageError(
            f"cannot check out {run.info.commit[:12]}, which the run of #{number} tested: {error}"
        ) from None
    return PreviousRun(
        folder=folder,
        run=replace(run, info=replace(run.info, untrusted=untrusted, trusted_ref=base if untrusted else None)),
        workflow=_workflow_in_tree(run.info, tree),
        target=Target(repository=pull.repository, commit=pull.head, pull=number),
    )


def _remotes(top: Path) -> dict[str, str]:
    """The repository that each stands for."""
    urls = {name: git_or_none(top, "config", f"remote.{name}.url") for name in git(top, "remote").split()}
    return {name: match[1] for name, url in urls.items() if (match := _REMOTE.fullmatch(url or ""))}


def _check_out(pull: Pull, commit: str, top: Path, tree: Path, say: Callable[[str], None]) -> str:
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
    git(top, *_NO_HOOKS, "worktree", "add", "--quiet", "--detach", str(tree), commit)
    modules = git_or_none(top, "rev-parse", f"{commit}:.gitmodules")
    if modules and pull.from_fork and modules != git_or_none(top, "rev-parse", f"{base}:.gitmodules"):
        say("warning: the fork's .gitmodules is not the base's, so no submodule is fetched")
    elif modules:
        deeper = [] if pull.from_fork else ["--recursive"]
        git(tree, *_NO_HOOKS, "submodule", "--quiet", "update", "--init", *deeper)
    return base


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
