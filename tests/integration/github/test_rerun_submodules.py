"""`rerun --pr` of a fork, in a repository whose submodule has a submodule."""

import subprocess

import pytest

from accelci.app.rerun import _check_out
from accelci.errors import UsageError
from accelci.github.pulls import Pull


def git(folder, *args):
    identity = ["-c", "user.name=accelci tests", "-c", "user.email=tests@example.invalid"]
    return subprocess.check_output(["git", *identity, "-C", folder, *map(str, args)], text=True).strip()


def repository(folder, submodule=None):
    folder.mkdir()
    git(folder, "init", "-qb", "main")
    (folder / "file").write_text(folder.name)
    if submodule:
        git(folder, "submodule", "-q", "add", submodule, submodule.name)
    commit(folder)
    return folder


def commit(folder):
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def check_out_fork(tmp_path, monkeypatch):
    """The fork moves the submodule `paddle` to a new commit, which has this change."""
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    paddle = repository(tmp_path / "paddle", repository(tmp_path / "glog"))
    server = repository(tmp_path / "server", paddle)
    git(tmp_path, "clone", "-q", server, "clone")

    def check_out(*change):
        git(paddle, *change)
        commit(paddle)
        git(server, "switch", "-qc", "topic")
        git(server / "paddle", "pull", "-q")
        head = commit(server)
        pull = Pull(
            number=7,
            repository="o/r",
            head=head,
            head_repository="fork/r",
            from_fork=True,
            base_branch="main",
            clone_url=str(server),
            labels=(),
        )
        _check_out(pull, head, tmp_path / "clone", tmp_path / "tree")
        return tmp_path / "tree"

    return check_out


def test_a_fork_gets_the_nested_submodules_that_the_base_names(check_out_fork):
    tree = check_out_fork("mv", "file", "moved")
    assert [(tree / name).read_text() for name in ("paddle/moved", "paddle/glog/file")] == ["paddle", "glog"]


def test_a_nested_address_of_the_forks_own_is_not_fetched(check_out_fork, tmp_path):
    git(tmp_path, "clone", "-q", "glog", "other")
    with pytest.raises(UsageError, match=r"changes paddle/\.gitmodules"):
        check_out_fork("config", "-f", ".gitmodules", "submodule.glog.url", tmp_path / "other")
    assert not (tmp_path / "tree/paddle/glog/file").exists()
