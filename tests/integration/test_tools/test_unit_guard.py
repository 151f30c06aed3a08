"""The guard that keeps processes out of tests/unit."""

import subprocess
import sys
from xml.etree import ElementTree

from support.project import REPOSITORY

UNIT_TESTS = """
import multiprocessing, os, subprocess, threading
import pytest

TOUCH = ["/usr/bin/touch", "started"]

def swallow():
    try:
        subprocess.run(TOUCH)
    except BaseException:
        pass

@pytest.fixture(scope="module")
def before(): subprocess.run(TOUCH)

@pytest.fixture
def after():
    yield
    subprocess.run(TOUCH)

def test_subprocess(): subprocess.run(TOUCH)
def test_system(): os.system(" ".join(TOUCH))
def test_fork(): os.fork() or os._exit(0)
def test_forkpty(): os.forkpty()[0] or os._exit(0)
def test_exec(): os.execv(TOUCH[0], TOUCH)
def test_posix_spawn(): os.posix_spawn(TOUCH[0], TOUCH, {})
def test_multiprocessing(): multiprocessing.get_context("spawn").Process(target=os.mkdir, args=["started"]).start()
def test_caught(): swallow()
def test_caught_and_skipped(): swallow(), pytest.skip()
def test_thread(): (thread := threading.Thread(target=swallow)).start(), thread.join()
def test_set_up(before): pass
def test_teardown(after): pass
def test_innocent(): pass
"""


def test_only_unit_tests_fail_for_starting_a_process(project):
    project.write("unit/conftest.py", (REPOSITORY / "tests/unit/conftest.py").read_text())
    project.write("unit/package/test_it.py", UNIT_TESTS)
    project.write("other/test_it.py", "import os\ndef test_outside(): assert os.system('true') == 0")
    command = [sys.executable, "-m", "pytest", "--import-mode=importlib", "--junitxml=junit.xml", "unit", "other"]
    env = project.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(REPOSITORY / "tests")}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    cases = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    said = {case.get("name"): "".join(each.get("message") for each in case) for case in cases}
    assert (said.pop("test_innocent"), said.pop("test_outside")) == ("", ""), done.stdout
    assert len(said) == 12
    assert all("may start no process" in message for message in said.values()), said
    assert not (project.root / "started").exists()
