"""Pull requests, the Actions runs of their heads, and the accelci runs that those uploaded.

A fork may have written such a run, so it is taken as data, of a bounded size, with no way out of its folder.
"""

import re
import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote

from accelci.errors import MachineError, UsageError
from accelci.github import packing
from accelci.github.client import Client
from accelci.github.context import at, commit_id
from accelci.model import Run
from accelci.results.folder import RunFolder

LAST_JOB = "gate"  # of the workflows that `init` writes

_READ = "pull-requests: read"
_READ_RUNS = "actions: read"
_EVENTS = ("pull_request", "pull_request_target", "push", "workflow_dispatch")
_POLL_SECONDS = (1, 60)  # the first wait, and the longest
_MERGED_RUN = re.compile(r"accelci-run-(\d{1,9})")
_MOST_BYTES = 4 << 30
_MOST_FILES = 200_000
_RESULTS_BYTES = 256 << 20  # these are read into memory
_MOST_CELLS = 1_000


@dataclass(frozen=True, kw_only=True, slots=True)
class Pull:
    """A pull request's head and base."""

    repository: str
    number: int
    head: str
    head_repository: str | None  # None once a fork is deleted
    from_fork: bool
    base_branch: str
    clone_url: str  # the base's
    labels: tuple[str, ...]


def get_pull(client: Client, repository: str, number: int) -> Pull:
    return _pull(repository, client.get(f"/repos/{repository}/pulls/{number}", permission=_READ))


def pulls_at(client: Client, repository: str, head_repository: str, branch: str, head: str) -> list[Pull]:
    """The open ones whose head is this commit of this branch. An event's own list is empty for a fork."""
    label = f"{head_repository.partition('/')[0]}:{branch}"
    pulls = (
        _pull(repository, each) for each in client.pages(f"/repos/{repository}/pulls", permission=_READ, head=label)
    )
    return [pull for pull in pulls if (pull.head, pull.head_repository) == (head, head_repository)]


def stands_for(client: Client, repository: str, tested: str, head: str) -> bool:
    """Whether a run of `tested` is a run of `head`: it is that commit, or GitHub's test merge of it."""
    if commit_id(tested) == head:
        return True
    commit = client.find(f"/repos/{repository}/git/commits/{tested}", permission="contents: read", absent=(404, 422))
    return [at(parent, "sha") for parent in at(commit, "parents") or ()][1:] == [head]


def _pull(repository: str, reply: Any) -> Pull:
    head_repository = at(reply, "head", "repo", "full_name")
    return Pull(
        repository=repository,
        number=at(reply, "number"),
        head=commit_id(at(reply, "head", "sha")),
        head_repository=head_repository,
        from_fork=head_repository is None or head_repository != at(reply, "base", "repo", "full_name"),
        base_branch=str(at(reply, "base", "ref")),
        clone_url=str(at(reply, "base", "repo", "clone_url")),
        labels=tuple(str(at(label, "name")) for label in at(reply, "labels") or ()),
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class WorkflowRun:
    """The latest attempt of a run of GitHub Actions."""

    id: int
    workflow: str  # its name and its file
    status: str
    conclusion: str | None
    attempt: int
    created: str  # ISO 8601, in UTC
    url: str
    event: str
    head_repository: str | None
    head_branch: str


def _workflow_run(reply: Any) -> WorkflowRun:
    return WorkflowRun(
        id=at(reply, "id"),
        workflow=f"{at(reply, 'name')} {at(reply, 'path')}",
        status=at(reply, "status"),
        conclusion=at(reply, "conclusion"),
        attempt=at(reply, "run_attempt") or 1,
        created=at(reply, "created_at"),
        url=at(reply, "html_url"),
        event=at(reply, "event"),
        head_repository=at(reply, "head_repository", "full_name"),
        head_branch=at(reply, "head_branch"),
    )


def has_write_access(client: Client, repository: str, login: str, absent: Collection[int] = (404,)) -> bool:
    """A refusal with a status in `absent` means no."""
    path = f"/repos/{repository}/collaborators/{quote(login, safe='')}/permission"
    return at(client.find(path, permission="metadata: read", absent=absent), "permission") in ("admin", "write")


def get_run(client: Client, repository: str, run: int) -> WorkflowRun:
    return _workflow_run(client.get(f"/repos/{repository}/actions/runs/{run}", permission=_READ_RUNS))


def wait_for_attempt(client: Client, repository: str, run: int, attempt: int) -> WorkflowRun:
    """Until it has ended. The job's own timeout is the limit."""
    seconds, longest = _POLL_SECONDS
    while (now := get_run(client, repository, run)).attempt < attempt or now.status != "completed":
        time.sleep(seconds)
        seconds = min(2 * seconds, longest)
    return now


def runs_at(client: Client, repository: str, commit: str) -> list[WorkflowRun]:
    runs = client.pages(f"/repos/{repository}/actions/runs", "workflow_runs", permission=_READ_RUNS, head_sha=commit)
    return [_workflow_run(run) for run in runs]


def runs_of(client: Client, pull: Pull) -> list[WorkflowRun]:
    """Newest first, and its own before its branch's. Another fork can have the same commit, and does not count."""
    runs = runs_at(client, pull.repository, pull.head)
    ours = (run for run in runs if run.event in _EVENTS and run.head_repository == pull.head_repository)
    return sorted(ours, key=lambda run: (run.event.startswith("pull_request"), run.id), reverse=True)


def _artifacts_of(client: Client, repository: str, run: WorkflowRun) -> Iterator[Any]:
    return client.pages(f"/repos/{repository}/actions/runs/{run.id}/artifacts", "artifacts", permission=_READ_RUNS)


def has_results(client: Client, repository: str, run: WorkflowRun) -> bool:
    return any(str(at(each, "name")).startswith("accelci-") for each in _artifacts_of(client, repository, run))


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    """A job of a workflow run."""

    id: int
    name: str
    conclusion: str | None
    labels: tuple[str, ...]  # those that it asked for
    runner_group: str | None  # that of the runner which took it


def jobs_of_run(client: Client, repository: str, run: int) -> list[Job]:
    """The latest attempt of each. GitHub's own filter for that has left out the jobs that were not run again."""
    jobs = [*client.pages(f"/repos/{repository}/actions/runs/{run}/jobs", "jobs", permission=_READ_RUNS, filter="all")]
    latest: dict[str, int] = {}
    for job in jobs:
        latest[at(job, "name")] = max(latest.get(at(job, "name"), 1), at(job, "run_attempt") or 1)
    return [
        Job(
            id=at(job, "id"),
            name=str(at(job, "name")),
            conclusion=at(job, "conclusion"),
            labels=tuple(at(job, "labels") or ()),
            runner_group=at(job, "runner_group_name"),
        )
        for job in jobs
        if (at(job, "run_attempt") or 1) == latest[at(job, "name")]
    ]


@dataclass(frozen=True, kw_only=True, slots=True)
class PullRun:
    """A run that was fetched, and where from."""

    pull: Pull
    workflow_run: int
    run: Run


def download_latest(client: Client, pull: Pull, into: Path) -> WorkflowRun:
    """Unpacks the folder of the newest merged run."""
    for run in runs_of(client, pull):
        named = (
            (_MERGED_RUN.fullmatch(str(at(each, "name"))), each) for each in _artifacts_of(client, pull.repository, run)
        )
        if not (merged := {(int(match[1]), at(each, "id")): each for match, each in named if match}):
            continue
        artifact = merged[max(merged)]
        if at(artifact, "expired"):
            raise UsageError(f"the latest run of #{pull.number} has expired on GitHub. Run its workflow again.")
        with tempfile.TemporaryFile(dir=into.parent) as archive:
            path = f"/repos/{pull.repository}/actions/artifacts/{at(artifact, 'id')}/zip"
            client.download(path, archive, _MOST_BYTES, permission=_READ_RUNS)
            unpack(archive, into, f"the artifact {at(artifact, 'name')} of #{pull.number}")
        return run
    raise UsageError(
        f"no workflow run of #{pull.number}'s head, {pull.head[:12]}, has an artifact accelci-run-ATTEMPT. "
        "Wait for one to finish."
    )


def unpack(archive: BinaryIO, into: Path, name: str) -> None:
    """Makes plain files only."""
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = [member for member in zipped.infolist() if not member.is_dir()]
            # Reading stops at the size that a member declares, so the declared sizes are a true bound.
            if len(members) > _MOST_FILES or sum(member.file_size for member in members) > _MOST_BYTES:
                raise UsageError(f"{name} unpacks to more than {_MOST_BYTES >> 30} GiB or {_MOST_FILES:,} files.")
            is_packed = packing.MANIFEST in zipped.namelist()
            for member in members:
                path, mode = PurePosixPath(member.filename), member.external_attr >> 16
                if path.is_absolute() or ".." in path.parts or stat.S_ISLNK(mode):
                    raise UsageError(
                        f"{name} holds {member.filename[:200]!r}, a link or a path that leaves its folder."
                    )
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others inflate unbounded
                    raise UsageError(f"{name} is compressed in a way that GitHub does not use.")
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                with zipped.open(member) as packed, (into / path).open("xb") as file:
                    shutil.copyfileobj(packed, file)
                # Where no manifest has the modes, a built program must still start.
                if mode & stat.S_IXUSR or (path.parts[0] == "artifacts" and not is_packed):
                    (into / path).chmod(0o755)
        packing.unpack(into)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, IndexError) as error:
        raise UsageError(f"{name} is not a sound zip file: {error}") from None
    except (FileExistsError, NotADirectoryError):
        raise UsageError(f"{name} holds one name twice.") from None
    except OSError as error:
        raise MachineError(f"cannot unpack {name} into {into}: {error.strerror}") from None


def load_as_data(folder: RunFolder) -> Run:
    for file in (folder.journal, folder.results):
        if file.is_symlink():
            raise UsageError(f"{file} is a link, which a run from an artifact never holds.")
        if file.is_file() and file.stat().st_size > _RESULTS_BYTES:
            raise UsageError(f"{file} is larger than {_RESULTS_BYTES >> 20} MiB, the most for a run from an artifact.")
    run = folder.load()
    if max(len(run.cells), len(run.info.cells)) > _MOST_CELLS:
        raise UsageError(f"{folder.path} has more than {_MOST_CELLS:,} cells, the most for a run from an artifact.")
    if {cell.name for cell in run.cells} != {cell.name for cell in run.info.cells if cell.selected}:
        raise UsageError(f"{folder.path} is damaged: the cells that it holds are not those that it planned.")
    return run
