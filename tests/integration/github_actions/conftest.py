import contextlib

import pytest

from accelci.app.init.write import github_workflows
from support.actions.act import ACTION, Act
from support.actions.scenario import WORKFLOW, set_check


@pytest.fixture
def act(project):
    """With the workflows that `init` writes for the repository o/r."""
    workflows = github_workflows(workflow="accelci.yaml", name="ci", branch="main", action=ACTION, repository="o/r")
    for path, text in {**workflows, "accelci.yaml": WORKFLOW}.items():
        project.write(path, text)
    set_check(project, "true")
    project.commit()
    with contextlib.closing(Act(project)) as made:
        yield made
