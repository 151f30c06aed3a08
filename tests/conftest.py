import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path

import pytest

from accelci.masking.mask import MASK
from rig.needs import require
from support.project import Project

pytest_plugins = ["rig.fixtures"]

UNIT = Path(__file__).with_name("unit")
# Of a test on several backends, CI runs only the case in Docker, and these.
IN_CI = {"test_every_backend.py": ("local", "ssh", "kubernetes"), "test_accelci_dies.py": ("local", "ssh")}


def pytest_configure():
    """A shell starts a background job with SIGINT ignored, and the commands under test would inherit that."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(UNIT):
            item.add_marker("unit")
        if hasattr(item, "callspec") and _is_further_case(item):
            item.add_marker("extended")


def _is_further_case(item):
    if item.get_closest_marker("variants"):
        return any(item.callspec.indices.values())
    backend = item.callspec.params.get("backend") or item.callspec.params.get("anywhere", "docker")
    return backend not in ("docker", *IN_CI.get(item.path.name, ()))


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


@pytest.fixture
def other_user(project):
    """Makes `project` reachable for another Unix user, and gives the prefix that runs accelci as that user."""
    require(os.geteuid() == 0, "needs root, to act as a second user")
    shared = Path(tempfile.mkdtemp())
    shared.chmod(0o777)
    project.root, project.locks = shared / "project", shared / "locks"
    project.root.mkdir()
    project.root.chmod(0o777)
    project.env |= {"ACCELCI_LOCKS": str(project.locks)}
    # The interpreter may lie in root's home. Reading other files changes nothing about signals or writing.
    reads = "+dac_read_search"
    yield [
        "env",
        f"HOME={shared}",
        f"ACCELCI_STATE={shared}/state",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        f"--inh-caps={reads}",
        f"--ambient-caps={reads}",
    ]
    shutil.rmtree(shared)
