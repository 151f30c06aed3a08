import os
from pathlib import Path

import pytest

from support.project import Project

pytest_plugins = ["rig.fixtures"]


HEAVY = ("root", "engine", "frameworks", "slow")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help=f"Skip the tests marked {', '.join(HEAVY)}.")


def pytest_collection_modifyitems(config, items):
    for item in items if config.getoption("--quick") else ():
        if heavy := next((mark for mark in HEAVY if item.get_closest_marker(mark)), None):
            item.add_marker(pytest.mark.skip(f"marked `{heavy}`: `make test-all` runs it"))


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
