"""Signs of a failure that an exit status of 0, or a muted test, must not hide."""

import pytest

KNOWN = "def test_known(): assert 0\n"
REPORT = """echo "<testsuite><testcase name='known'><failure/></testcase></testsuite>" >$F"""


def verdicts(run):
    return {cell["name"].partition("/")[0]: cell["verdict"] for cell in run.results["cells"]}


@pytest.mark.everywhere
def test_a_failure_before_a_pipe_counts_on_every_backend(backend):
    suites = {
        "command": {"command": "(exit 3) | tee log"},
        "build": {"build": "false 2>&1 | tee log", "command": "true"},
        "closed": {"command": "yes | head -1"},
    }
    backend.project.workflow({name: {"kind": "command", **keys} for name, keys in suites.items()})
    run = backend.project.accelci("run").expect(1)
    assert verdicts(run) == {"command": "failed", "build": "failed", "closed": "passed"}
    assert "status 3" in run.test("command")["message"]


def test_a_command_that_skips_all_its_tests_is_not_green(project):
    project.write("test_it.py", "import unittest\nclass T(unittest.TestCase):\n  def test(self): self.skipTest('no')")
    commands = {"pytest": "pytest -qq", "unittest": "python -m unittest", "other": "echo 0 files skipped"}
    project.workflow({name: {"kind": "command", "command": command} for name, command in commands.items()})
    assert project.accelci("run").expect(3).outcomes() == {
        "pytest": "skipped",
        "unittest": "skipped",
        "other": "passed",
    }


def test_a_muted_test_excuses_a_command_only_for_its_own_failure(project):
    project.write("test_it.py", f"{KNOWN}def test_new(): assert 0")
    project.write("stops.ini", "[pytest]\naddopts = -x")
    project.write("tool", f"{REPORT}; exit ${{1:-1}}")
    scripts = {
        "own": ("cd . && sh tool | tee $F.log", "passed"),
        "kept": ("sh tool || rc=$?\ntrue\nexit $rc", "passed"),
        "status": ("sh tool 7", "failed"),
        "stopped": ("pytest -c stops.ini --junitxml=$F", "failed"),
        "unreached": ("sh tool && false", "failed"),
        "loop": ("for each in a b; do sh tool; done", "failed"),
        "later": ("sh tool || sleep 0.1; false", "failed"),
    }
    keys = {"kind": "command", "mute": ["*known"]}
    project.workflow(
        {
            n: {**keys, "command": script, "results": f"{n}.xml", "env": {"F": f"{n}.xml"}}
            for n, (script, _) in scripts.items()
        }
    )
    assert verdicts(project.accelci("run").expect(1)) == {name: verdict for name, (_, verdict) in scripts.items()}


def test_a_muted_test_does_not_cover_the_end_of_its_pytest_session(project):
    project.write("test_exit.py", "import atexit, os\ndef test_known():\n  atexit.register(os._exit, 1)\n  assert 0")
    fixture = "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef shared():\n  yield\n  1 / 0\n"
    project.write("test_teardown.py", fixture + KNOWN)
    project.write("test_crash.py", "import os\ndef test_known(): os._exit(3)\ndef test_other(): pass")
    keys = {"kind": "pytest", "mute": ["test_known"]}
    suites = {name: {**keys, "paths": [f"test_{name}.py"]} for name in ("exit", "teardown", "crash")}
    project.workflow(suites | {"xdist": suites["crash"] | {"workers": 2}})
    run = project.accelci("run").expect(1)
    assert verdicts(run) == {"exit": "failed", "teardown": "failed", "crash": "passed", "xdist": "passed"}
    assert "status 1" in run.test("worker exit")["message"]
    assert "ZeroDivisionError" in run.test("teardown")["attempts"][0]["details"]
