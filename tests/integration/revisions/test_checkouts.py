"""Another revision is checked out beside the user's tree, and its own code is what gets tested."""

import os
import signal
import subprocess
import sys
import sysconfig
import textwrap

import pytest

from support.packages import BACKEND, wheel
from support.project import wait_until

RUN_AT = """
import sys
from pathlib import Path
from accelci.app.checkouts import Checkouts
from accelci.app.execute import prepare_run, run_plan
from accelci.app.workspace import Workspace
from accelci.dispatch.options import Options
from accelci.dispatch.run import Cancellation
from accelci.errors import UsageError

with Checkouts(Workspace(Path("accelci.yaml"))) as checkouts:
    checkout = checkouts.at(sys.argv[1], own_workflow="own" in sys.argv)
    if "wait" in sys.argv:
        print(checkout.top, flush=True)
        input()
    try:
        run = run_plan(prepare_run(checkout, checkout.plan(), Options()), Cancellation())
    except UsageError as error:
        sys.exit(str(error))
    print(run.verdict, run.info.commit, *(test.message for cell in run.cells for test in cell.tests))
"""


@pytest.fixture
def run_at(project):
    project.program = [sys.executable, "-c", RUN_AT]
    return lambda *args, **env: project.accelci(*args, env=env).output


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def checks(project, script, **keys):
    project.workflow({"check": {"kind": "command", "command": script, **keys}})


def test_the_users_repository_is_left_as_it_is(project, run_at, tmp_path):
    project.write("value", "old")
    old = project.commit()
    project.git("tag", "v1")
    project.write("value", "new")
    project.commit()
    checks(project, "grep old value && git describe --tags | grep v1 && cat ../neighbour && touch made")
    (tmp_path / "neighbour").touch()
    project.write("hooks/post-checkout", f"#!/bin/sh\ntouch {tmp_path}/hooked\n").chmod(0o755)
    project.git("config", "core.hooksPath", str(project.root / "hooks"))
    before = files_in(project.root)
    assert run_at(old).startswith(f"passed {old}")
    assert files_in(project.root) == before
    assert not (tmp_path / "hooked").exists()
    assert not [*(tmp_path / "state/checkouts").iterdir()]


def test_submodules_are_at_their_commits_even_if_removed_since(project, run_at, tmp_path):
    project.write("value", "old")
    first = project.commit()
    project.write("value", "new")
    project.commit()
    project.git("clone", "-q", ".", str(tmp_path / "library"))
    for name in ("kept", "removed"):
        project.git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "library"), name)
        project.git("-C", name, "checkout", "-q", first)
    old = project.commit()
    project.git("-C", "kept", "checkout", "-q", "main")
    project.git("rm", "-q", "removed")
    project.commit()
    checks(project, "grep old kept/value && grep old removed/value", build="git -C kept status")
    assert run_at(old).startswith("passed")
    assert (project.root / "kept/value").read_text() == "new"


@pytest.fixture
def installed(project, tmp_path):
    """Two commits of a library, and an interpreter whose `.pth` file holds the given line."""
    project.write("python/library.py", "VALUE = 'old'")
    old = project.commit()
    project.write("python/library.py", "VALUE = 'new'")
    project.commit()

    def install(line, **keys):
        venv = tmp_path / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        with open(f"{sysconfig.get_path('purelib', 'venv', {'base': venv})}/library.pth", "w") as file:
            file.write(line)
        project.runner["python"] = str(venv / "bin/python")
        checks(project, "python -c 'import library; assert library.VALUE == \"old\"'", **keys)
        return old

    return install


@pytest.mark.parametrize("keys", [{}, {"build": "true"}])
def test_an_editable_install_leads_to_the_revision(project, run_at, installed, keys):
    assert run_at(installed(str(project.root / "python"), **keys)).startswith("passed")


def test_pythonpath_leads_to_the_revision(project, run_at, installed):
    assert run_at(installed(""), PYTHONPATH=str(project.root / "python")).startswith("passed")


def test_an_import_hook_that_leads_to_the_users_tree_is_refused(project, run_at, installed):
    hook = f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, *_):
                if name == "library":
                    return importlib.util.spec_from_file_location(name, "{project.root}/python/library.py")
        sys.meta_path.insert(0, Finder)"""
    output = run_at(installed(f"import sys; exec({textwrap.dedent(hook)!r}, {{}})"))
    assert output.startswith("failed")
    assert "is in your own tree, and not of the revision under test" in output


@pytest.mark.variants
@pytest.mark.parametrize(
    ("source", "refused"), [(".", True), ("dist/mine-1-py3-none-any.whl", True), ("mine-1-py3-none-any.whl", False)]
)
def test_a_copy_that_was_installed_from_the_users_tree_is_refused(project, run_at, tmp_path, source, refused):
    project.write("backend.py", BACKEND)
    project.write("pyproject.toml", 'build-system = {requires = [], build-backend = "backend", backend-path = ["."]}')
    project.write("src/mine.py", "")
    project.write("mine-1-py3-none-any.whl", wheel("mine", 1))
    commit = project.commit()
    project.write("dist/mine-1-py3-none-any.whl", wheel("mine", 1))
    project.runner["python"] = python = str(tmp_path / "venv/bin/python")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-index", project.root / source]
    subprocess.run(pip, check=True)
    checks(project, "python -c 'import mine'")
    output = run_at(commit)
    assert output.startswith("failed" if refused else "passed")
    assert ("mine.py was installed from your own tree" in output) == refused


def test_a_prebuilt_folder_and_a_path_into_the_users_tree_are_refused(project, run_at):
    project.write("check.sh", "true")
    commit = project.commit()
    checks(project, f"sh {project.root}/check.sh")
    assert "which is in your own tree. Start the path at $ACCELCI_SOURCE" in run_at(commit)
    project.write("build/made", "")
    checks(project, "true", root="build")
    assert "it has no folder build. Give the suite a `build`" in run_at(commit)


def test_its_own_workflow_is_used_on_request(project, run_at):
    checks(project, "true")
    old = project.commit()
    checks(project, "false")
    project.commit()
    assert run_at(old).startswith("failed")
    assert run_at(old, "own").startswith("passed")


def test_nothing_is_left_after_a_kill(project, run_at, tmp_path):
    process = project.start(project.commit(), "wait", stdin=subprocess.PIPE)
    assert os.path.isfile(f"{process.stdout.readline().strip()}/.gitignore")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not [*(tmp_path / "state/checkouts").iterdir()])
