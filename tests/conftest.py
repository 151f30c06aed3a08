import os
from pathlib import Path

import pytest

from accelci.masking.mask import MASK
from support.project import Project

pytest_plugins = ["rig.fixtures"]

UNIT = Path(__file__).with_name("unit")


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(UNIT):
            item.add_marker("unit")


@pytest.fixture(autouse=True)
def no_secret_of_another_test():
    MASK.clear()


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
