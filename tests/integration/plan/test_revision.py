import shutil

import pytest

from accelci.plan.revision import describe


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
    for name in ("out/a", "old/events.jsonl", "old/logs/a", "reports/x", "src/__pycache__/a", ".pytest_cache/v/a"):
        tree.write(name, "x")
    tree.write("src/reports/1/events.jsonl", "")
    (tree.root / "src/reports/latest").symlink_to("1")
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
