"""Decides whether a job of GitHub Actions may run on this host. Exits 0 only if it may.

It needs nothing but Python 3.8, so that it can be installed where no pull request reaches.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

# Only people who can write to the repository start these. Others, such as `workflow_run`, could fetch a fork's code.
TRUSTED_EVENTS = ("push", "merge_group", "schedule", "workflow_dispatch", "release")
WORKFLOW_FOR_FORKS = ".github/workflows/accelci.yml"
# These act on the host itself: its job's steps, and the addresses that git fetches from.
GUARDED = (".github", ".gitmodules")
APPROVAL = "/accelci approve"
_PAGE = 100


class Refused(Exception):
    pass


def get(path: str) -> Any:
    request = Request(f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}")
    request.add_header("X-GitHub-Api-Version", "2022-11-28")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN'].strip()}")
    with urlopen(request, timeout=20) as reply:
        return json.load(reply)


def reviews_of(number: int) -> Iterator[Any]:
    for page in itertools.count(1):
        reviews = get(f"pulls/{number:d}/reviews?per_page={_PAGE}&page={page}")
        yield from reviews
        if len(reviews) < _PAGE:
            return


def approver_of(number: int, head: str) -> str | None:
    """A review names the commit that its author saw, as a label or a comment does not."""
    approves: dict[str, bool] = {}
    for review in reviews_of(number):
        if review["commit_id"] != head or not review["user"]:
            continue
        login, state = review["user"]["login"], review["state"]
        if state == "APPROVED" or (state == "COMMENTED" and (review["body"] or "").strip() == APPROVAL):
            approves[login] = True
        elif state in ("CHANGES_REQUESTED", "DISMISSED"):
            approves[login] = False
    return next((login for login, does in approves.items() if does and can_write(login)), None)


def can_write(login: str) -> bool:
    try:
        return get(f"collaborators/{quote(login, safe='')}/permission")["permission"] in ("admin", "write")
    except HTTPError as error:
        if error.code != 404:  # a bot is not a user
            raise
        return False


def guarded_at(commit: Any) -> dict[str, str]:
    entries = get(f"git/trees/{commit['tree']['sha']}")["tree"]
    return {entry["path"]: entry["sha"] for entry in entries if entry["path"] in GUARDED}


def admit_fork(pull: Any) -> str:
    repository, head = os.environ["GITHUB_REPOSITORY"], pull["head"]["sha"]
    if not os.environ["GITHUB_WORKFLOW_REF"].startswith(f"{repository}/{WORKFLOW_FOR_FORKS}@refs/pull/"):
        raise Refused(f"a fork's code runs here only through {WORKFLOW_FOR_FORKS}.")
    if not os.environ.get("GITHUB_TOKEN"):
        raise Refused("the hook has no file `token`, so it cannot look up the approval.")
    # The job's workflow comes from the test merge, whose first parent is the base branch.
    merge = get(f"git/commits/{os.environ['GITHUB_SHA']}")
    parents = [parent["sha"] for parent in merge["parents"]]
    if parents[1:] != [head]:
        raise Refused(f"this job is not for a merge of {head[:12]} into the base branch.")
    if guarded_at(merge) != guarded_at(get(f"git/commits/{parents[0]}")):
        raise Refused(
            "this fork's pull request changes .github/ or .gitmodules. "
            "Once reviewed, push it to a branch of the repository."
        )
    if not (approver := approver_of(pull["number"], head)):
        raise Refused(
            f"no maintainer has approved {head[:12]}. Submit a review that approves it, or that says only "
            f"`{APPROVAL}`. Then re-run the failed jobs, or comment `/accelci rerun`."
        )
    return f"{approver} has approved {head[:12]}."


def admit() -> str:
    event = os.environ["GITHUB_EVENT_NAME"]
    if event in TRUSTED_EVENTS:
        return f"a {event} event comes from the repository itself."
    if event != "pull_request":
        raise Refused(f"the event {event} can be started from outside the repository.")
    pull = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
    if (pull["head"]["repo"] or {}).get("full_name") == os.environ["GITHUB_REPOSITORY"]:
        return "the pull request is from a branch of the repository."
    return admit_fork(pull)


def main() -> int:
    try:
        print(f"Admitted: {admit()}")
    except Refused as refusal:
        print(f"::error::Refused: {refusal}")
    except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
        print(f"::error::Refused, since the job could not be checked: {type(error).__name__}: {error}")
    else:
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
