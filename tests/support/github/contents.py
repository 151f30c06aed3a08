"""Commits and trees. They come from the repository in `github.folder` where there is one."""

import subprocess

from support.github.messages import Refused, Reply
from support.github.routes import _REPO, route


def _git(github, *args):
    done = subprocess.run(["git", "-C", github.folder, *args], capture_output=True, text=True)
    if done.returncode:
        raise Refused(404, "Not Found")
    return done.stdout


@route("git/get-commit", "GET", f"{_REPO}/git/commits/{{commit_sha}}", "contents")
def _commit(github, request, commit_sha, **_):
    if github.folder:
        tree, *parents = _git(github, "show", "-s", "--format=%T %P", commit_sha).split()
    else:
        tree, parents = commit_sha, github.parents.get(commit_sha, ())
    return Reply(200, {"sha": commit_sha, "tree": {"sha": tree}, "parents": [{"sha": sha} for sha in parents]})


@route("git/get-tree", "GET", f"{_REPO}/git/trees/{{tree_sha}}", "contents")
def _tree(github, request, tree_sha, **_):
    if github.folder:
        listing = _git(github, "ls-tree", "-z", *["-r", "-t"] * ("recursive" in request.query), tree_sha)
        rows = [(*about.split(), path) for about, _, path in (row.partition("\t") for row in listing.split("\0")[:-1])]
        entries = [{"path": path, "type": kind, "sha": sha} for _, kind, sha, path in rows]
    else:
        made_up = {"src": tree_sha, ".github": "0" * 40} | github.edits.get(tree_sha, {})
        entries = [{"path": path, "type": "blob", "sha": sha} for path, sha in made_up.items()]
    return Reply(200, {"tree": entries, "truncated": False})
