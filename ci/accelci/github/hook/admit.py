"""Decides whether a job of GitHub Actions may run on this host. Exits 0 only if it may.

It runs alone, so that it can be installed where no pull request reaches. So it needs only the standard library, and
only Python 3.6: that is the `python3` of the oldest systems on which the Actions runner starts.
The publisher calls `approver_of` and `guarded_changes` with its own client.
"""

import itertools
import json
import os
import sys
from http.client import HTTPException
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, List, Optional
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

# Takes a path below /repos/OWNER/NAME/, and returns the reply's JSON, or None for a 404.
Get = Callable[[str], Any]

# Only people who can write to the repository start these. Others, such as `workflow_run`, could fetch a fork's code.
TRUSTED_EVENTS = ("push", "merge_group", "schedule", "workflow_dispatch", "release")
WORKFLOW_FOR_FORKS = ".github/workflows/accelci.yml"
# These act on the host itself: its job's steps, and the addresses that git fetches from.
GUARDED = (".github", ".gitmodules")
_PAGE = 100


class Refused(Exception):
    """The job may not run, or GitHub does not show what would prove that it may."""


def approval_text(head: str) -> str:
    """With the whole id: a fork's author can make two commits that share a short one."""
    return f"/accelci approve {head}"


def how_to_approve(head: str) -> str:
    """It ends with the text to paste, so that no full stop is copied with it."""
    return (
        f"no maintainer has approved {head[:12]}. Read that commit, submit a review, and re-run the failed jobs. "
        f"The review needs this line: {approval_text(head)}"
    )


def approver_of(get: Get, number: int, head: str) -> Optional[str]:
    """Only the text counts, since GitHub can move a review's `commit_id` to a commit that was pushed later."""
    wanted = approval_text(head).lower().split()
    approves: Dict[str, bool] = {}
    for review in _reviews_of(get, number):
        if not review["user"]:
            continue
        login, lines = review["user"]["login"], (review["body"] or "").lower().splitlines()
        if review["state"] in ("CHANGES_REQUESTED", "DISMISSED"):
            approves[login] = False
        elif review["state"] in ("APPROVED", "COMMENTED") and any(line.split() == wanted for line in lines):
            approves[login] = True
    return next((login for login, does in approves.items() if does and can_write(get, login)), None)


def can_write(get: Get, login: str) -> bool:
    found = get(f"collaborators/{quote(login, safe='')}/permission")  # a bot is not a user
    return found is not None and found["permission"] in ("admin", "write")


def guarded_changes(get: Get, base: str, commit: str) -> List[str]:
    """The paths that no approval covers, and in which `commit` differs from `base`."""
    before, after = _guarded_at(get, base), _guarded_at(get, commit)
    return sorted(path for path in {*before, *after} if before.get(path) != after.get(path))


def _guarded_at(get: Get, commit: str) -> Dict[str, str]:
    tree = _found(get, f"git/commits/{commit}")["tree"]["sha"]
    guarded = {entry["path"]: entry["sha"] for entry in _entries(get, tree) if entry["path"] in GUARDED}
    # Another commit of a submodule has its own `.gitmodules`, which could name any host.
    return {**guarded, **_submodules(get, tree)} if ".gitmodules" in guarded else guarded


def _submodules(get: Get, tree: str) -> Dict[str, str]:
    whole = _found(get, f"git/trees/{tree}?recursive=1")
    entries = _entries(get, tree) if whole["truncated"] else whole["tree"]
    commits = {entry["path"]: entry["sha"] for entry in entries if entry["type"] == "commit"}
    for folder in (entry for entry in entries if whole["truncated"] and entry["type"] == "tree"):
        commits.update({f"{folder['path']}/{path}": sha for path, sha in _submodules(get, folder["sha"]).items()})
    return commits


def _entries(get: Get, tree: str) -> Any:
    reply = _found(get, f"git/trees/{tree}")
    if reply["truncated"]:
        raise Refused("a folder has more files than GitHub lists, so the change cannot be checked.")
    return reply["tree"]


def _reviews_of(get: Get, number: int) -> Iterator[Any]:
    for page in itertools.count(1):
        reviews = _found(get, f"pulls/{number:d}/reviews?per_page={_PAGE}&page={page}")
        yield from reviews
        if len(reviews) < _PAGE:
            return


def _found(get: Get, path: str) -> Any:
    reply = get(path)
    if reply is None:
        raise Refused(f"GitHub does not show {path}. The token must read the repository's contents and pull requests.")
    return reply


def _get(path: str) -> Any:
    request = Request(f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}")
    request.add_header("X-GitHub-Api-Version", "2022-11-28")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN'].strip()}")
    try:
        with urlopen(request, timeout=20) as reply:
            return json.load(reply)
    except HTTPError as error:
        if error.code != 404:
            raise
        return None


def _admit_fork(pull: Any) -> str:
    repository, head, merge = os.environ["GITHUB_REPOSITORY"], pull["head"]["sha"], os.environ["GITHUB_SHA"]
    if not os.environ["GITHUB_WORKFLOW_REF"].startswith(f"{repository}/{WORKFLOW_FOR_FORKS}@refs/pull/"):
        raise Refused(f"a fork's code runs here only through {WORKFLOW_FOR_FORKS}.")
    if not os.environ.get("GITHUB_TOKEN"):
        raise Refused("the hook has no file `token`, so it cannot look up the approval.")
    # The job's workflow comes from the test merge, whose first parent is the base branch.
    parents = [parent["sha"] for parent in _found(_get, f"git/commits/{merge}")["parents"]]
    if parents[1:] != [head]:
        raise Refused(f"this job is not for a merge of {head[:12]} into the base branch.")
    changed = guarded_changes(_get, parents[0], merge)
    if changed:
        # As JSON, and with no `##[`: a fork chooses the path, and the runner reads commands from this output.
        shown = json.dumps(changed[0]).replace("#", "\\u0023")
        raise Refused(
            f"this fork's pull request changes .github/, .gitmodules or a submodule: {shown}. "
            "Once reviewed, push it to a branch of the repository."
        )
    approver = approver_of(_get, pull["number"], head)
    if not approver:
        raise Refused(how_to_approve(head))
    return f"{approver} has approved {head[:12]}."


def _admit() -> str:
    event = os.environ["GITHUB_EVENT_NAME"]
    if event in TRUSTED_EVENTS:
        return f"a {event} event comes from the repository itself."
    if event != "pull_request":
        raise Refused(f"the event {event} can be started from outside the repository.")
    pull = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
    if (pull["head"]["repo"] or {}).get("full_name") == os.environ["GITHUB_REPOSITORY"]:
        return "the pull request is from a branch of the repository."
    return _admit_fork(pull)


def main() -> int:
    try:
        print(f"Admitted: {_admit()}")
    except Refused as refusal:
        print(f"::error::Refused: {refusal}")
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        print(f"::error::Refused, since the job could not be checked: {type(error).__name__}: {error}")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
