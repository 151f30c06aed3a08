import ast
from pathlib import Path

import pytest

from accelci.github.hook import admit
from accelci.github.hook.admit import Refused, approver_of, guarded_changes, how_to_approve

HEAD = "0123456789abcdef" * 2 + "01234567"
LINE = f"/accelci approve {HEAD}"


def approver(*reviews):
    """Each review's `commit_id` is the head, as it can be after a force-push."""
    listed = [
        {"user": login and {"login": login}, "commit_id": HEAD, "state": state, "body": body}
        for login, state, body in reviews
    ]
    replies = {
        "pulls/7/reviews?per_page=100&page=1": listed,
        "collaborators/keeper/permission": {"permission": "write"},
        "collaborators/stranger/permission": {"permission": "read"},
    }
    return approver_of(replies.get, 7, HEAD)


@pytest.mark.parametrize("state", ["APPROVED", "COMMENTED"])
@pytest.mark.parametrize(
    ("body", "approves"),
    [
        (LINE, True),
        (f"Looks right.\r\n\r\n /accelci\u00a0approve  {HEAD.upper()} \r\nThanks", True),
        (how_to_approve(HEAD).rpartition(": ")[2], True),
        ("", False),
        (None, False),
        ("/accelci approve", False),
        (LINE[:-1], False),
        (f"{LINE[:-1]}f", False),
        (f"{LINE}0", False),
        (f"> {LINE}", False),
        (f"I would not {LINE}", False),
        (how_to_approve(HEAD), False),
    ],
)
def test_a_review_approves_only_with_a_line_that_names_the_whole_commit(state, body, approves):
    assert approver(("keeper", state, body)) == ("keeper" if approves else None)


def test_only_a_standing_review_of_someone_with_write_access_counts():
    approval = ("keeper", "COMMENTED", LINE)
    assert approver(approval, ("keeper", "COMMENTED", "a nit"), ("stranger", "CHANGES_REQUESTED", "")) == "keeper"
    assert approver(("keeper", "CHANGES_REQUESTED", ""), approval) == "keeper"
    assert approver(approval, ("keeper", "CHANGES_REQUESTED", ""), ("keeper", "APPROVED", "")) is None
    for state in ("PENDING", "DISMISSED", "CHANGES_REQUESTED"):
        assert approver(("keeper", state, LINE)) is None
    for login in ("stranger", "robot[bot]", None):
        assert approver((login, "APPROVED", LINE)) is None


def trees(commits, most):
    """A commit is a mapping of folders. A tuple in it is a submodule. A listing is cut after `most` entries."""
    replies = {}

    def add(folder):
        entries, below = [], []
        for name, item in folder.items():
            kind = {dict: "tree", tuple: "commit", str: "blob"}[type(item)]
            entries.append({"path": name, "type": kind, "sha": str(item)})
            below += [each | {"path": f"{name}/{each['path']}"} for each in (add(item) if kind == "tree" else ())]
        for query, listed in (("", entries), ("?recursive=1", entries + below)):
            replies[f"git/trees/{folder}{query}"] = {"tree": listed[:most], "truncated": len(listed) > most}
        return entries + below

    for name, top in commits.items():
        replies[f"git/commits/{name}"] = {"tree": {"sha": str(top)}}
        add(top)
    return replies.get


BASE = {".github": {"a.yml": "1"}, ".gitmodules": "1", "third": {"a": "1", "party": {"ops": ("1",)}}, "top": ("1",)}


@pytest.mark.parametrize("most", [100, 4])
@pytest.mark.parametrize(
    ("edit", "changed"),
    [
        ({"third": {"a": "2", "party": {"ops": ("1",)}}}, []),
        ({".github": {"a.yml": "2"}}, [".github"]),
        ({".gitmodules": "2"}, [".gitmodules"]),
        ({"top": ("2",)}, ["top"]),
        ({"third": {"a": "1", "party": {"ops": ("2",)}}}, ["third/party/ops"]),
        ({"third": {"a": ("1",), "party": {"ops": ("1",)}}}, ["third/a"]),
    ],
)
def test_workflows_and_submodules_are_guarded_however_large_the_tree(edit, changed, most):
    assert guarded_changes(trees({"base": BASE, "fork": BASE | edit}, most), "base", "fork") == changed


def test_what_github_does_not_show_is_refused():
    with pytest.raises(Refused, match="more files than GitHub lists"):
        guarded_changes(trees({"base": BASE}, 3), "base", "base")
    with pytest.raises(Refused, match="does not show git/commits/fork"):
        guarded_changes(trees({"base": BASE}, 100), "base", "fork")


def test_the_hook_has_the_syntax_of_python_3_6():
    tree = ast.parse(Path(admit.__file__).read_text(), feature_version=(3, 6))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert not {name.partition(".")[0] for name in imported} & {"__future__", "accelci"}
