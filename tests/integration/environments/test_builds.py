"""Cells whose builds or artifacts could be taken for each other's."""

import pytest

BACKENDS = ["local", pytest.param("docker", marks=pytest.mark.engine)]
SITE = "$(python3 -c 'import site; print(site.getsitepackages()[0])')"


def command(script, **keys):
    return {"kind": "command", "command": script, **keys}


def logs(run):
    return {
        cell["name"]: (run.folder / cell["tests"][0]["attempts"][0]["log"]).read_text().split()
        for cell in run.results["cells"]
        if cell["tests"][0]["attempts"][0]["log"]
    }


@pytest.fixture(params=BACKENDS)
def anywhere(request, project):
    if request.param == "docker":
        request.getfixturevalue("engine")
    return project


def test_each_cell_tests_its_own_build(anywhere):
    build = "echo ${{ matrix.v }} | tee built > kept/built; touch " + SITE + "/mark${{ matrix.v }}"
    suite = command(f"sleep 0.5; cat built kept/built; cd {SITE}; ls mark*", build=build, caches=["kept"])
    anywhere.workflow({"unit": suite}, matrix={"v": [1, 2]})
    assert logs(anywhere.accelci("run").expect(0)) == {f"unit/box/{v}": [v, v, f"mark{v}"] for v in "12"}


def test_each_cell_gets_the_artifact_of_its_own_kind(anywhere):
    suites = {
        "make": command("echo ${{ matrix.v }} > ext.so; sleep 0.3", artifacts=["ext.so"]),
        "plain": command("sleep 0.3; cat ext.so", needs=["make"]),
        "built": command("cat copy", needs=["make"], build="cp ext.so copy"),
    }
    anywhere.workflow(suites, matrix={"v": [1, 2]})
    expected = {f"{suite}/box/{v}": [v] for suite in ("plain", "built") for v in "12"}
    assert logs(anywhere.accelci("run").expect(0)) == expected


def test_a_suite_finds_what_the_suites_that_it_needs_have_built(anywhere):
    suites = {
        "lib": command("true", build="echo lib > lib.so"),
        "ext": command("true", needs=["lib"], build="cp lib.so ext.so"),
        "unit": command("cat ext.so", needs=["ext"]),
    }
    anywhere.workflow(suites)
    assert anywhere.accelci("run").expect(0).log("unit") == "lib\n"


def test_no_cell_hands_on_or_overwrites_anothers_artifact(project):
    wheel = {"artifacts": ["dist/*"]}
    suites = {
        "first": command("mkdir dist; echo first > dist/x.whl", **wheel),
        "user": command("sleep 0.5; cat dist/x.whl", needs=["first"]),
        "gate": command("true", needs=["first"]),
        "second": command("echo second > dist/x.whl", needs=["gate"], **wheel),
        "after": command("true", needs=["user", "gate"]),
        "idle": command("true", needs=["after"], **wheel),
    }
    project.workflow(suites)
    run = project.accelci("run").expect(1)
    assert run.log("user") == "first\n"
    assert run.test("artifacts")["message"] == "no file matches the artifact dist/*"


def test_local_runners_with_other_variables_do_not_share_a_build(project):
    runners = {name: {"env": {"VARIANT": name}} for name in ("plain", "broken")}
    project.workflow({"unit": command("true", build="test $VARIANT = plain")}, runners=runners)
    cells = project.accelci("run").expect(1).results["cells"]
    assert {cell["name"]: cell["verdict"] for cell in cells} == {"unit/plain": "passed", "unit/broken": "failed"}


def test_rival_artifacts_are_an_error_and_an_old_one_is_warned_of(project):
    project.write("dist/old.whl", "")
    suites = {name: command(f"echo {name} > dist/ext.so", artifacts=["dist/*"]) for name in ("one", "two")}
    project.workflow(suites | {"unit": command("true", needs=["one", "two"])})
    run = project.accelci("run").expect(1)
    assert "one/box and two/box each made a different ext.so" in run.output
    assert any("dist/old.whl is older than this run" in warning for warning in run.results["warnings"])


@pytest.mark.slow
def test_a_build_is_red_only_where_the_index_is_up(project, index):
    project.workflow({"unit": command("true", build="python3 -m pip install tiny==9")})
    assert "No matching distribution" in project.accelci("run").expect(1).log("build")
    index.down = True
    [test] = project.accelci("run").expect(3).tests().values()
    assert (test["reason"], "answers with status 503" in test["message"]) == ("machine", True)


def test_a_cached_root_stays_in_the_checkout(project):
    project.write("CMakeLists.txt", "")
    project.workflow({"unit": command("ls ../CMakeLists.txt", root="build", build="true", caches=["."])})
    project.accelci("run").expect(0)
