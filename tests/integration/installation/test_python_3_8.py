"""All that runs beside the tests works on Python 3.8, the oldest that an image may have."""

import shutil
import subprocess

import pytest

from rig.needs import require
from support.project import REPOSITORY

PYTHON = REPOSITORY / ".cache/python3.8/bin/python"
IMPORT_ALL = """
import importlib, pathlib, sys
sys.path[:0] = [".", "accelci_agent/site"]  # as the tests have them
for path in pathlib.Path("accelci_agent").rglob("*.py"):
    try:
        if path.stem in ("__main__", "sitecustomize"):  # importing these would start their work
            compile(path.read_text("utf-8"), path, "exec")
        else:
            importlib.import_module(".".join(path.with_suffix("").parts))
    except ModuleNotFoundError as error:
        print(error.name.partition(".")[0].lstrip("_"))
"""
TESTS = """
    import os, subprocess, sys, time, unittest, pytest

    @pytest.fixture(scope="module")
    def shared(): yield

    def test_version(shared): assert sys.version_info[:2] == (3, 8)
    def test_fails(shared): assert "昇腾" == "寒武纪"
    def test_skips(): pytest.skip("no bf16")
    def test_flaky(): assert os.path.exists("tried") or open("tried", "w").close()
    def test_crashes(): os.abort()
    def test_leaks(): subprocess.Popen(["sleep", "600"])
    def test_isolated(): pass

    @pytest.mark.devices(2)
    def test_wide(): assert os.environ["ACCELCI_DEVICE_COUNT"] == "2"

    class TestOld(unittest.TestCase):
        def test_unittest(self): self.assertEqual(1, 1)
"""


@pytest.fixture(autouse=True)
def old_python(project):
    require(PYTHON.exists(), "needs the Python 3.8 that .ci/set-up installs")
    project.runner["python"] = str(PYTHON)


@pytest.mark.parametrize(("flags", "missing"), [(["-S"], {"pytest"}), ([], set())], ids=["alone", "with pytest"])
def test_the_agent_needs_only_the_standard_library_and_its_plugins_only_pytest(tmp_path, flags, missing):
    shutil.copytree(REPOSITORY / "ci/accelci/agent", tmp_path / "accelci_agent")
    command, env = [PYTHON, "-I", *flags, "-c", IMPORT_ALL], {"MASTER_PORT": "20000", "ACCELCI_AGENT": "."}
    (tmp_path / "job.json").write_text("{}")
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == missing


def test_a_pytest_suite_gives_every_outcome(project):
    project.pytest_suite(TESTS, retries=1, isolate={"test_isolated": "test"})
    run = project.accelci("run").expect(1)
    passed = dict.fromkeys(["test_version", "test_leaks", "test_isolated", "test_wide", "test_unittest"], "passed")
    others = {"test_fails": "failed", "test_skips": "skipped", "test_flaky": "flaky", "test_crashes": "error"}
    assert run.outcomes() == passed | others
    assert "昇腾" in run.test("test_fails")["message"]
    assert "sleep 600" in run.output


def test_a_late_worker_clears_nothing_by_pathlib_or_by_a_function_that_a_plugin_has_imported(project):
    project.write(
        "plots.py",
        """
        from pathlib import Path
        from shutil import rmtree
        def pytest_configure():
            rmtree("a", ignore_errors=True)
            Path("a").mkdir()
            Path("b").mkdir(exist_ok=True)
            for old in Path("b").iterdir(): old.unlink()
        def pytest_runtest_call(item):
            for folder in "ab": Path(folder, item.name).touch()
        """,
    )
    project.pytest_suite("def test_1(): pass\ndef test_2(): pass", {"devices": 1}, isolate="test", args="-p plots")
    project.accelci("run").expect(0)
    assert len([*project.root.glob("[ab]/test_[12]")]) == 4


def test_a_hang_gives_its_stack(project):
    project.pytest_suite("import time\ndef load_batch(): time.sleep(600)\ndef test_hangs(): load_batch()", timeout=2)
    assert "load_batch" in project.accelci("run").expect(1).test("test_hangs")["attempts"][0]["details"]


def test_an_environment_is_made_and_ctest_runs_in_it(project):
    require(shutil.which("ctest"), "needs cmake")
    project.write("job.py", "import sys\nassert sys.version_info[:2] == (3, 8) and sys.prefix != sys.base_prefix")
    project.write("CTestTestfile.cmake", "add_test(good python job.py)\nadd_test(bad false)")
    project.workflow({"ops": {"kind": "ctest", "setup": "true"}})
    assert project.accelci("run").expect(1).outcomes() == {"good": "passed", "bad": "failed"}


def test_doctor_finds_no_problem(project):
    project.pytest_suite("def test_it(): pass")
    assert "Python 3.8 ran" in project.accelci("doctor").expect(0).output
