"""accelci works away from its checkout."""

import subprocess
import sys

import pytest

from rig.needs import require
from support.project import REPOSITORY


@pytest.mark.variants
@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_run_works_once_installed(project, tmp_path, origin):
    """The dependencies are this environment's, so only accelci itself is installed."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    source = f"git+file://{REPOSITORY}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY], check=True)
        [source] = tmp_path.glob("accelci-*.whl")
    else:
        require((REPOSITORY / ".git").exists(), "needs a git checkout")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", source], check=True)
    assert {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()} == {"accelci", "bin"}
    project.pytest_suite(f"import accelci\ndef test_it(): assert accelci.__file__.startswith('{tmp_path}')")
    command, env = [tmp_path / "site/bin/accelci", "run"], project.env | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (project.root / "reports/latest/index.html").exists()
