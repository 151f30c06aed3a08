import shutil

import pytest

from accelci.model import Selection
from accelci.plan.load import load_plan
from accelci.plan.revision import describe
from accelci.plan.watch import SourceWatch


@pytest.fixture(params=["in git", "outside git"])
def tree(request, project):
    project.write("src/a.py", "one")
    if request.param == "in git":
        project.commit()
        (project.root / ".gitignore").unlink()
    return project


def test_every_edit_changes_the_digest(tree):
    file = tree.root / "src/a.py"
    edits = [
        lambda: file.write_text("two"),
        lambda: file.write_text("six"),
        lambda: file.chmod(0o755),
        lambda: tree.write("src/reports/新.py", ""),
        lambda: (tree.root / "link").symlink_to("src"),
        lambda: file.rename(tree.root / "src/b.py"),
        lambda: (tree.root / "src/b.py").unlink(),
    ]
    digests = {describe(tree.root, []).digest}
    for edit in edits:
        edit()
        digests.add(describe(tree.root, []).digest)
    assert len(digests) == len(edits) + 1


def test_what_runs_write_does_not(tree):
    before = describe(tree.root, [])
    for name in ("out/a", "old/events.jsonl", "old/logs/a", "src/__pycache__/a", ".pytest_cache/v/a"):
        tree.write(name, "x")
    tree.write("src/reports/20260101-000000-abcdef/events.jsonl", '{"event":"run_started"}')
    (tree.root / "src/reports/latest").symlink_to("20260101-000000-abcdef")
    assert describe(tree.root, [tree.root / "out"]) == before


def test_a_copy_elsewhere_has_the_same_digest(tree, tmp_path):
    tree.write("new.py", "")
    assert describe(shutil.copytree(tree.root, tmp_path / "copy"), []) == describe(tree.root, [])


def test_the_commit_and_the_branch(project):
    assert (describe(project.root, []).commit, describe(project.root, []).branch) == (None, None)
    commit = project.commit()
    first = describe(project.root, [])
    assert (first.commit, first.branch) == (commit, "main")
    project.git("switch", "-q", "--detach")
    project.commit()
    second = describe(project.root, [])
    assert second.branch is None
    assert second.digest != first.digest


def test_ignored_files_count_only_where_they_are_the_source(project):
    project.commit()
    project.write(".gitignore", "vendor/")
    project.write("vendor/a.py", "one")
    whole, part = describe(project.root, []), describe(project.root / "vendor", [])
    project.write("vendor/a.py", "two")
    assert describe(project.root, []) == whole
    assert describe(project.root / "vendor", []).digest != part.digest


def test_edits_inside_a_submodule_count(project):
    top = project.root
    project.root = top / "sub"
    file = project.write("a.py", "one")
    project.commit()
    project.root = top
    project.commit()
    digests = set()
    for text in ("one", "two", "three"):
        file.write_text(text)
        digests.add(describe(top, []).digest)
    assert len(digests) == 3


def test_a_submodules_untracked_file_is_untracked_and_no_edit(project):
    top = project.root
    project.root = top / "sub"
    project.write("a.py", "one")
    project.commit()
    project.root = top
    project.commit()
    project.write("sub/new.py", "")
    assert (describe(top).untracked, describe(top).dirty) == (("sub/new.py",), False)


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_status_hides_still_counts(project, mark):
    project.write("a.py", "one")
    project.commit()
    project.git("update-index", mark, "a.py")
    assert not describe(project.root).dirty
    project.write("a.py", "two")
    assert describe(project.root).dirty


def test_a_users_file_in_reports_or_beside_a_journal_is_source(project):
    project.commit()
    project.git("rm", "-q", ".gitignore")
    names = ("data/events.jsonl", "data/load.py", "reports/helper.py")
    for name in names:
        project.write(name, "x")
    assert describe(project.root).untracked == names


@pytest.fixture
def during_a_run(project, monkeypatch):
    """Does something while the source is watched, and returns the files that count as changed."""
    monkeypatch.setenv("ACCELCI_STATE", project.env["ACCELCI_STATE"])
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    project.write("tests/test_a.py", "from pkg import ops")
    project.workflow({"unit": {"kind": "pytest"}})
    project.commit()

    def watching(action):
        watch = SourceWatch(describe(project.root), load_plan(project.root / "accelci.yaml", Selection()), [])
        action()
        watch.finish()
        return watch.changed

    return watching


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("tests/test_a.py", "draft.py", "pkg/ops.py", "tests/conftest.py")),
        *((name, False) for name in ("out.txt", "old.log", "cache/kernel.py", "scratch/test_made.py")),
    ],
)
def test_which_writes_change_the_source(project, during_a_run, name, counts):
    for untracked in ("draft.py", "old.log"):
        project.write(untracked, "")
    assert during_a_run(lambda: project.write(name, "new")) == ([name] if counts else [])
    assert (name in describe(project.root).uncommitted) == counts
    assert "old.log" in describe(project.root).untracked  # the commit lacks it, whoever wrote to it last


def test_only_other_content_changes_the_source(project, during_a_run):
    file = project.root / "tests/test_a.py"
    assert during_a_run(lambda: file.write_text(file.read_text())) == []
    file.write_text("edited")
    assert during_a_run(project.commit) == []
    assert during_a_run(lambda: project.git("switch", "-q", "--detach", "HEAD~")) == ["HEAD"]
    assert during_a_run(file.unlink) == ["tests/test_a.py"]
