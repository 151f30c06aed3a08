import os
from pathlib import Path

import pytest

from support.project import Project

pytest_plugins = ["rig.fixtures"]


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("ACCELCI_SAMPLES"):
        pytest.skip("ACCELCI_SAMPLES is not set")
    return Path(os.environ["ACCELCI_SAMPLES"])
