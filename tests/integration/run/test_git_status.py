"""Runs stay out of `git status`, and the user's own files in `reports/` stay in it."""

import pytest


@pytest.fixture
def project(project):
    """Its git ignores nothing."""
    project.workflow({"say": {"kind": "command", "command": "true"}})
    project.git("init", "-q", "-b", "main")
    project.commit()
    return project


def untracked(project):
    return [line[3:] for line in project.git("status", "--porcelain", "--untracked-files=all").splitlines()]


def test_only_the_runs_are_hidden(project):
    first = project.accelci("run").expect(0)
    assert untracked(project) == []
    project.accelci("merge", first.folder, "--out", "reports/all").expect(0)
    project.write("reports/2026-notes/plan.txt", "mine")
    assert untracked(project) == ["reports/2026-notes/plan.txt"]
    (project.root / "reports/latest").unlink()
    project.write("reports/latest/plan.txt", "mine")
    assert untracked(project) == ["reports/2026-notes/plan.txt", "reports/latest/plan.txt"]


def test_files_that_were_there_before_stay_in_sight(project):
    project.write("reports/latest", "mine")
    project.write("reports/totals.py", "")
    project.accelci("run").expect(0)
    assert untracked(project) == ["reports/latest", "reports/totals.py"]


def test_an_ignore_file_of_the_users_is_kept(project):
    mine = project.write("reports/.gitignore", "*.csv\n")
    project.accelci("run").expect(0)
    assert mine.read_text() == "*.csv\n"


def test_a_workspace_has_nothing_of_the_runs(project):
    project.write("reports/totals.py", "")
    project.workflow({"say": {"kind": "command", "command": "ls -A reports | tee out", "artifacts": ["out"]}})
    project.commit()
    assert project.accelci("run").expect(0).log("say") == "totals.py\n"
