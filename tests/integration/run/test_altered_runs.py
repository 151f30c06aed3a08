"""Arguments and the debugger can change what a test does, so such a pass stands for no other run."""

import json

import pytest

CONFTEST = "def pytest_addoption(parser): parser.addoption('--tol', default='0')"


def recorded_runs(project):
    return len(json.loads(project.accelci("history", "test_close", "--json").expect(0).output)["tests"][0]["results"])


def assert_stands_for_nothing(project, whole, altered, words):
    for command in (
        ("merge", whole.folder, altered.folder, "--out", "../merged"),
        ("publish", altered.folder, "--dry-run", "--repo", "o/r"),
        ("report", whole.folder, "--baseline", altered.folder),
        ("run", "--with", altered.folder),
    ):
        assert words in project.accelci(*command).expect(2).output
    assert words in project.accelci("history", "--add", altered.folder).expect(0).output


@pytest.fixture
def whole(project):
    project.write("conftest.py", CONFTEST)
    project.pytest_suite(
        """
        import os
        def test_close(request):
            gap = [1]
            if "STOP" in os.environ: breakpoint()
            assert gap[0] <= float(request.config.getoption("tol"))
        def test_other(): pass
        """
    )
    project.commit()
    return project.accelci("run").expect(1)


def test_a_pass_with_arguments(project, whole):
    loose = project.accelci("run", "-k", "close", "--", "--tol=1").expect(0)
    assert_stands_for_nothing(project, whole, loose, "had arguments after --")
    assert recorded_runs(project) == 1
    merged = project.accelci("merge", loose.folder, "--out", "../alone").expect(3)
    assert "(arguments may have left tests out)" in merged.output
    project.accelci("merge", whole.folder, merged.folder, "--out", "../again").expect(2)

    chosen = project.accelci("run", "--", "-k", "other").expect(0)
    project.accelci("merge", whole.folder, chosen.folder, "--out", "../chosen").expect(1)
    published = project.accelci("publish", "--dry-run", "--repo", "o/r").expect(0).output
    assert "narrowed by -k or -m" in published
    assert "accelci/ci" not in published


@pytest.mark.extended
def test_a_pass_in_the_debugger(project, whole, tmp_path):
    (typed := tmp_path / "typed").write_text("gap[0] = 0\nc\n")
    with typed.open() as stdin:
        debugged = project.finish(project.start("rerun", "--pdb", stdin=stdin, env={"STOP": "1"})).expect(0)
    assert_stands_for_nothing(project, whole, debugged, "used --pdb")
    assert recorded_runs(project) == 1
    assert project.accelci("rerun").expect(0).results["info"]["debugged"]


def test_a_rerun_gives_the_suite_the_secret_in_its_arguments(project):
    token = {"API_TOKEN": "tok_0123456789abcdefghij"}
    project.workflow({"say": {"kind": "command", "command": ["sh", "-c", 'echo "${#1} long"; false', "sh"]}})
    project.commit()
    project.accelci("run", "--", token["API_TOKEN"], env=token).expect(1)
    assert "the secret API_TOKEN" in project.accelci("rerun").expect(2).output
    assert project.accelci("rerun", env=token).expect(1).log("say") == "24 long\n"
    of_fork = ("run", "--untrusted", "--base", "main", "--", "***API_TOKEN***")
    assert project.accelci(*of_fork, env=token | {"RUNNER_ENVIRONMENT": "github-hosted"}).log("say") == "15 long\n"


@pytest.mark.extended
def test_a_pass_with_inherited_options(project, whole):
    loose = {"PYTEST_ADDOPTS": "-q --tol=1"}
    completed = project.accelci("rerun", env=loose).expect(0)
    assert_stands_for_nothing(project, whole, completed, "had --tol=1 in PYTEST_ADDOPTS")
    assert recorded_runs(project) == 1
    assert project.accelci("rerun").expect(0).results["info"]["altering_addopts"] == ["--tol=1"]
