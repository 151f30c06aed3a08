import pytest

from support.doctor import ascend_driver  # noqa: F401


@pytest.fixture
def project(project, tmp_path):
    """It knows no package index and no proxy but those that a test gives it."""
    project.env = {
        name: value
        for name, value in project.env.items()
        if not name.lower().startswith("pip_") and not name.lower().endswith("_proxy")
    }
    project.env |= {"XDG_CONFIG_HOME": str(tmp_path / "user"), "XDG_CONFIG_DIRS": str(tmp_path / "system")}
    project.env |= {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": "/dev/null"}
    return project
