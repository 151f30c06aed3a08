"""Typing accelci as one types pytest."""

import json

import pytest

TESTS = """
import os, pytest
def test_add(request): print("level", request.config.getoption("--log-level"))
@pytest.mark.slow
def test_mul(): assert os.path.exists("fixed")
"""


@pytest.fixture
def suite(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    project.write("tests/ops/test_math.py", TESTS)
    project.write("tests/test_broken.py", "import nothing")
    project.write("tests/other/conftest.py", "import nothing")
    project.write("tests/other/test_other.py", "def test_other(): pass")
    project.commit()
    return project


def typed_in(project, folder, *args):
    project.prefix = ["env", f"--chdir={folder}"]
    try:
        return project.accelci(*args)
    finally:
        project.prefix = []


def test_with_no_workflow_a_file_runs_on_the_hosts_cards_and_runs_again(suite, fake_tools):
    fake_tools.ascend([0, 1])
    suite.env["PATH"] = f"{fake_tools.path}:{suite.env['PATH']}"
    run = typed_in(suite, "tests", "run", "ops/test_math.py").expect(1)
    assert run.outcomes("pytest/ascend") == {"test_add": "passed", "test_mul": "failed"}
    assert "repeat: accelci run tests/ops/test_math.py::test_mul\n" in run.output
    assert "Report: ../reports/" in run.output
    assert suite.accelci("run", "--lf").expect(1).outcomes() == {"test_mul": "failed"}
    suite.write("fixed", "")
    assert typed_in(suite, "tests/ops", "rerun").expect(0).outcomes() == {"test_mul": "passed"}
    assert "there is no file tests/test_x.py" in suite.accelci("run", "tests/test_x.py").expect(2).output


def test_a_path_collects_only_itself_from_any_folder_and_is_no_whole_run(suite):
    suite.write("tests/pytest.ini", "[pytest]\nmarkers = slow")  # so ids start there
    suite.workflow({"unit": {"kind": "pytest", "paths": ["tests"]}, "lint": {"kind": "command", "command": "false"}})
    suite.write("fixed", "")
    for folder, name in (("tests/ops", "test_math.py::test_add"), ("tests/other", f"{suite.root}/tests/ops")):
        run = typed_in(suite, folder, "run", name).expect(0)
        assert "ops/test_math.py::test_add" in run.tests()
        assert [(cell["name"], cell["coverage"]) for cell in run.results["cells"]] == [("unit/box", "part")]
    assert len(run.tests()) == 2


@pytest.mark.extended
def test_pytests_options_choose_its_suites_and_make_no_whole_run(suite):
    unit = {"kind": "pytest", "paths": ["tests/ops"]}
    suite.workflow({"unit": unit, "lint": {"kind": "command", "command": "false"}})
    run = suite.accelci("run", "-m", "not slow", "-s", "--", "--log-level=INFO").expect(0)
    assert (run.outcomes(), run.results["cells"][0]["coverage"]) == ({"test_add": "passed"}, "part")
    assert "--- unit/box  tests/ops/test_math.py::test_add\nlevel INFO\n" in run.output
    suite.accelci("merge", run.folder, "--out", "../merged").expect(3)
    assert suite.accelci("run", "-x", "-k", "mul").expect(1).outcomes() == {"test_mul": "failed"}
    assert suite.accelci("rerun").expect(1).outcomes() == {"test_mul": "failed"}
    suite.accelci("run", "-k", "nothing").expect(3)
    assert "Choose with --suite" in suite.accelci("run", "--", "-v").expect(2).output
    assert "lint/box is a command suite" in suite.accelci("run", "--suite", "lint", "-k", "x").expect(2).output


def test_arguments_reach_a_command(project):
    project.workflow({"say": {"kind": "command", "command": "echo one"}})
    assert project.accelci("run", "--", "$two", "--three").expect(0).log("say") == "one $two --three\n"


def test_plan_lists_each_test_with_its_width_and_time_and_history_counts_a_timeout(project):
    project.pytest_suite(
        """
        import pytest, time
        @pytest.mark.devices(2)
        @pytest.mark.timeout(1)
        def test_hang(): open("ran", "a").write("x"); time.sleep(60)
        @pytest.mark.devices(4)
        def test_wide(): pass
        """
    )
    project.commit()
    project.accelci("run").expect(1)
    [slowest] = json.loads(project.accelci("history", "--json").expect(0).output)["slowest"]
    assert slowest["seconds"] >= 1
    [record] = json.loads(project.accelci("history", "test_hang", "--json").expect(0).output)["tests"]
    assert [(each["outcome"], each["devices"]) for each in record["results"]] == [("error", [0, 1])]
    rows = [line.split()[:4] for line in project.accelci("plan", "--tests").expect(0).output.splitlines()[2:]]
    assert rows == [
        ["2", f"{slowest['seconds']:.1f}s", "test_it.py::test_hang"],
        ["4", "?", "test_it.py::test_wide", "skipped:"],
    ]
    assert ((project.root / "ran").read_text(), len([*project.root.glob("reports/2*")])) == ("x", 1)


def test_a_path_finds_its_project_and_its_suite_through_a_link(suite):
    suite.write("shared/test_s.py", "import helper\ndef test_s(): pass\ndef test_t(): pass")
    suite.write("../lib/helper.py", "")
    (suite.root / "tests/link").symlink_to("../shared")
    later = {"kind": "pytest", "paths": ["tests/ops"], "needs": ["unit"]}
    pack = {"kind": "command", "command": "false", "needs": ["unit"]}
    suite.workflow({"unit": {"kind": "pytest", "paths": ["tests"]}, "later": later, "pack": pack})
    suite.env |= {"PYTHONPATH": "lib", "ACCELCI_LOCKS": "my-locks"}
    run = typed_in(suite, "..", "run", "--", "-v", f"{suite.root}/tests/link/test_s.py", "-k", "not test_t").expect(0)
    assert [*run.tests("unit/box")] == [*run.tests()] == ["tests/link/test_s.py::test_s"]
    assert (suite.root.parent / "my-locks").is_dir()
    assert "is outside the `paths`" in suite.accelci("run", "shared/test_s.py").expect(2).output


def test_a_folder_with_its_own_runs_has_one_latest_run(project):
    project.workflow({"say": {"kind": "command", "command": "echo"}})
    project.write("sub/data.txt", "")
    project.commit()
    typed_in(project, "sub", "run", "../accelci.yaml").expect(0)
    typed_in(project, "sub", "run", "--", "data.txt").expect(0)
    assert "\nsub/data.txt\n" in typed_in(project, "sub", "logs", "say").expect(0).output


def test_a_yaml_file_after_the_dashes_is_the_workflow_unless_one_is_named(project):
    project.write("-other.yaml", "suites: {other: {kind: command, command: echo}}")
    assert project.accelci("run", "--", "-other.yaml").expect(0).log("other").split() == []
    assert project.accelci("run", "./-other.yaml", "--", "data.yaml").expect(0).log("other").split() == ["data.yaml"]
