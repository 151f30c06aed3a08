"""An earlier release, taken from git, beside this one."""

import copy
import subprocess
import sysconfig
import venv

import pytest

from rig.needs import require
from support.project import REPOSITORY

RELEASE = "b1d8084096fd28fd134b288b20514885d8bdba61"


@pytest.fixture(scope="session")
def old_program(tmp_path_factory):
    """It borrows this environment's dependencies. It has a Python of its own, so that its exit guard is old too."""
    archive = subprocess.run(["git", "archive", RELEASE, "ci"], cwd=REPOSITORY, capture_output=True)
    require(archive.returncode == 0, f"needs the commit {RELEASE}: try `git fetch --unshallow`")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    venv.create(folder / "venv", symlinks=True)
    [packages] = folder.glob("venv/lib/*/site-packages")
    (packages / "release.pth").write_text(f"{folder / 'ci'}\n{sysconfig.get_path('purelib')}\n")
    python = str(folder / "venv/bin/python")
    found = subprocess.check_output([python, "-c", "import accelci; print(accelci.__file__)"], text=True)
    assert found.startswith(str(folder))
    return [python, "-m", "accelci"]


@pytest.fixture
def new(project, fake_tools, tmp_path):
    """This release, on a host with four simulated cards and no engine."""
    fake_tools.ascend(range(4))
    project.env["PATH"] = f"{fake_tools.path}:{project.env['PATH']}"
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"
    project.runner = {"vendor": "ascend"}
    return project


@pytest.fixture
def old(new, old_program):
    """The earlier release, with the same project, lock folder and history."""
    old = copy.copy(new)
    old.program = old_program
    return old
