import pytest

from support.owner import HOLDS


@pytest.fixture
def host(project, fake_tools, tmp_path):
    """Two simulated cards, and a workflow whose one test holds them until the file `go` appears."""
    fake_tools.ascend([0, 1])
    project.env |= {"PATH": f"{fake_tools.path}:{project.env['PATH']}", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    project.runner = {"vendor": "ascend"}
    project.workflow({"job": HOLDS})
    return project
