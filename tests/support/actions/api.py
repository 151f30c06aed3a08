"""The stand-in GitHub, with what the hook and the action ask of it. As a program, it serves until its input ends."""

import contextlib
import json
import sys
from unittest import mock

from support.github import GitHub, Reply, server
from support.github.state import user

_REPO = "/repos/{owner}/{repo}"


class Repository(GitHub):
    def __init__(self):
        super().__init__()
        self.reviews = []
        self.edits = {}  # by commit: the ids of entries at its top

    def add_review(self, login, commit, state="APPROVED", body=""):
        self.reviews.append({"user": user(login), "commit_id": commit, "state": state, "body": body})

    def add_refusal(self, operation):
        self.faults_of[operation].append(Reply(403, {"message": "Resource not accessible by integration"}))


def _reviews(github, request, **_):
    size, page = int(request.query["per_page"]), int(request.query["page"])
    return Reply(200, github.reviews[size * (page - 1) : size * page])


def _commit(github, request, commit_sha, **_):
    parents = [{"sha": sha} for sha in github.parents.get(commit_sha, ())]
    return Reply(200, {"sha": commit_sha, "tree": {"sha": commit_sha}, "parents": parents})


def _tree(github, request, tree_sha, **_):
    entries = {"src": tree_sha, ".github": "0" * 40} | github.edits.get(tree_sha, {})
    return Reply(200, {"tree": [{"path": path, "sha": sha} for path, sha in entries.items()]})


def _runs(github, request, workflow_id, **_):
    asked = (f".github/workflows/{workflow_id}", request.query["branch"], request.query["event"])
    runs = [run for run in github.runs.values() if (run["path"], run["head_branch"], run["event"]) == asked]
    return Reply(200, {"total_count": len(runs), "workflow_runs": runs[::-1]})


_ROUTES = [
    ("pulls/list-reviews", "GET", f"{_REPO}/pulls/{{pull_number}}/reviews", "pull_requests", _reviews),
    ("git/get-commit", "GET", f"{_REPO}/git/commits/{{commit_sha}}", None, _commit),
    ("git/get-tree", "GET", f"{_REPO}/git/trees/{{tree_sha}}", None, _tree),
    ("actions/list-workflow-runs", "GET", f"{_REPO}/actions/workflows/{{workflow_id}}/runs", "actions", _runs),
]


@contextlib.contextmanager
def serving():
    with mock.patch.object(server, "ROUTES", _ROUTES + server.ROUTES), contextlib.closing(Repository()) as github:
        yield github


if __name__ == "__main__":
    with serving() as served:
        print(json.dumps(served.env), flush=True)
        sys.stdin.read()
