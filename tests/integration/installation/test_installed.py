"""accelci works away from its checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rig.needs import require
from support.project import REPOSITORY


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


def test_the_agent_needs_only_the_standard_library_of_python_3_8():
    found = [shutil.which("python3.8"), *Path.home().glob(".pyenv/versions/3.8*/bin/python3.8")]
    works = [
        python for python in found if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0
    ]
    if not works:
        pytest.skip("no Python 3.8 here; ruff still holds the agent to its syntax")
    modules = [path.stem for path in (REPOSITORY / "ci/accelci/agent").glob("*.py") if "pytest" not in path.read_text()]
    imports = "; ".join(f"import agent.{module}" for module in modules)
    script = f"import sys; sys.path.append({str(REPOSITORY / 'ci/accelci')!r}); {imports}"
    subprocess.run([works[0], "-I", "-S", "-B", "-c", script], check=True)
