"""Selection by change in the checkouts that CI services make by default."""

import pytest

from accelci.model import Selection
from accelci.plan.load import load_plan
from support.forges import ALL_BRANCHES, GitLab


def selected(project, since):
    plan = load_plan(project.root / "accelci.yaml", Selection(changed_since=since))
    return [cell.info.suite for cell in plan.selected]


@pytest.mark.parametrize(("depth", "suites"), [(1, ["ops", "docs"]), (2, ["ops"])])
def test_a_shallow_clone_serves_if_it_has_all_since_the_base(project, depth, suites):
    forge = GitLab(project)
    forge.request(f"--depth={depth}", ALL_BRANCHES)
    assert selected(project, "origin/main") == selected(project, "main") == suites
    forge.request(f"--depth={depth}", merged=True)
    assert selected(project, forge.main) == suites


def test_a_jobs_leftovers_are_no_change_to_the_base_branch(project, monkeypatch):
    for name, value in GitLab(project).push().items():
        monkeypatch.setenv(name, value)
    project.write("downloaded.whl", "")
    assert selected(project, "origin/main") == ["ops", "docs"]
