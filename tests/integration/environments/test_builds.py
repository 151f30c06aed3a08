"""Cells whose builds or artifacts could be taken for each other's."""

import re
from pathlib import Path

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


@pytest.mark.extended
def test_each_cell_gets_the_artifact_of_its_own_kind(anywhere):
    suites = {
        "make": command("echo ${{ matrix.v }} > ext.so; sleep 0.3", artifacts=["ext.so"]),
        "plain": command("sleep 0.3; cat ext.so", needs=["make"]),
        "built": command("cat copy", needs=["make"], build="cp ext.so copy"),
    }
    anywhere.workflow(suites, matrix={"v": [1, 2]})
    expected = {f"{suite}/box/{v}": [v] for suite in ("plain", "built") for v in "12"}
    assert logs(anywhere.accelci("run").expect(0)) == expected


def test_a_cell_sees_no_build_result_or_artifact_of_another_cell_or_run(anywhere):
    junit = '<testsuite><testcase name="${{ matrix.v }}"/></testsuite>'
    clean = "test ! -e lib.so; test ! -e r.xml; test ! -e dist"
    suites = {
        "lib": command(f"echo '{junit}' > r.xml", build=f"{clean}; touch lib.so", results=["r.xml"]),
        "pack": command(f"{clean}; mkdir dist; touch dist/new stray", needs=["lib"], artifacts=["dist/*"]),
        "use": command("ls dist; test ! -e stray", needs=["pack"]),
        "plain": command(f"{clean}; cat reports/totals.py", needs=["use"]),
    }
    anywhere.workflow(suites, matrix={"v": [1, 2], "exclude": [{"v": 2, "suite": name} for name in [*suites][1:]]})
    anywhere.commit()
    anywhere.write("reports/totals.py", "tracked")
    anywhere.git("add", "-f", "reports")
    run = anywhere.accelci("run").expect(0)
    assert [run.outcomes(f"lib/box/{v}") for v in "12"] == [{"lib": "passed", v: "passed"} for v in "12"]
    assert (run.log("use"), run.log("plain")) == ("new\n", "tracked")
    assert anywhere.git("status", "--porcelain") == "A  reports/totals.py"
    assert list(anywhere.state.glob("workspaces/*")) == []


def test_a_prebuilt_root_is_used_as_it_is_but_a_build_starts_without_it(anywhere):
    suites = {
        "prebuilt": command("cat tool > out/new; cat out/new", root="build", artifacts=["out/*"]),
        "fresh": command("test ! -e tool", root="build", build="true"),
    }
    anywhere.workflow(suites)
    anywhere.commit()
    anywhere.write(".git/info/exclude", "build")
    mine = [anywhere.write(f"build/{name}", "mine") for name in ("tool", "out/old", "out/new")]
    anywhere.write("build/tool", "prebuilt")
    run = anywhere.accelci("run").expect(0)
    assert run.log("prebuilt") == "prebuilt"
    assert [file.name for file in run.folder.glob("artifacts/*/out/*")] == ["new"]
    assert [file.read_text() for file in mine] == ["prebuilt", "mine", "mine"]


def test_an_editable_install_and_a_search_path_lead_to_the_cells_own_build(project, tmp_path):
    for folder in ("src", "lib"):
        project.write(f"{folder}/in_{folder}.py", "print('the checkout')")
    build = f"for f in src lib; do echo 'print(1)' > $f/in_$f.py; done; echo {project.root}/src > {SITE}/mine.pth"
    project.workflow({"unit": command("python3 -c 'import in_src, in_lib'", build=build)})
    assert project.accelci("run", env={"PYTHONPATH": f"{project.root}/lib"}).expect(0).log("unit") == "1\n1\n"


def test_no_artifact_is_delivered_through_a_link_to_the_users_files(project, tmp_path):
    mine = project.write("../elsewhere/lib.so", "mine")
    (project.root / "dist").symlink_to(mine.parent)
    make = command("rm dist; mkdir dist; ln -s .. dist/up; ln -s . dist/self; touch dist/lib.so", artifacts=["**/*.so"])
    project.workflow({"make": make, "use": command("true", needs=["make"])})
    run = project.accelci("run").expect(1)
    assert [file.name for file in run.folder.rglob("*.so")] == ["lib.so"]
    assert "outside the cell's workspace" in run.test("artifacts")["message"]
    assert mine.read_text() == "mine"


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


def test_rival_artifacts_are_an_error_and_an_old_one_is_none(project):
    project.write("dist/old.whl", "")
    suites = {name: command(f"echo {name} > dist/ext.so", artifacts=["dist/*"]) for name in ("one", "two")}
    project.workflow(suites | {"unit": command("true", needs=["one", "two"])})
    run = project.accelci("run").expect(1)
    assert "one/box and two/box each made a different ext.so" in run.output
    assert {file.name for file in run.folder.glob("artifacts/*/dist/*")} == {"ext.so"}


@pytest.mark.slow
@pytest.mark.extended
def test_a_build_is_red_only_where_the_index_is_up(project, index):
    project.workflow({"unit": command("true", build="python3 -m pip install tiny==9")})
    assert "No matching distribution" in project.accelci("run").expect(1).log("build")
    index.down = True
    [test] = project.accelci("run").expect(3).tests().values()
    assert (test["reason"], "answers with status 503" in test["message"]) == ("machine", True)


def test_a_cached_root_is_kept_and_has_the_same_path_in_the_next_run(project):
    project.write("CMakeLists.txt", "")
    project.workflow({"unit": command("cat ../CMakeLists.txt n", root="build", build="pwd >> n", caches=["."])})
    first = project.accelci("run").expect(0).log("unit")
    assert project.accelci("run").expect(0).log("unit") == first * 2


def test_what_is_handed_on_is_not_made_from_an_old_build_folder(project):
    suites = {
        "pack": command("mkdir -p build out; touch build/new out/new; ls build/* out/* d*/* > all", artifacts=["all"]),
        "use": command("cat all build/old", needs=["pack"]),
    }
    project.workflow(suites)
    project.commit()
    project.write(".git/info/exclude", "build\nout\ndata")
    for name in ("build/old", "out/CMakeCache.txt", "data/input"):
        project.write(name, "prebuilt")
    assert logs(project.accelci("run").expect(0)) == {"use/box": ["build/new", "data/input", "out/new", "prebuilt"]}
    assert not (project.root / "build/new").exists()


def test_what_a_shell_edits_in_a_copy_is_kept_beside_the_checkout(anywhere):
    anywhere.workflow({"unit": command("true", build="touch built")})
    anywhere.write("ops.py", "N = 1")
    anywhere.commit()
    anywhere.write(".git/info/exclude", "*.o")
    run = anywhere.accelci("shell", "-c", "echo 'N = 2' > ops.py; mkdir new; echo hi | tee new/.notes new/a.o; exit 7")
    kept = Path(re.search("changed are in (.*)", run.expect(7).output)[1])
    files = {str(file.relative_to(kept)): file.read_text() for file in kept.rglob("*") if file.is_file()}
    assert files == {"ops.py": "N = 2\n", "new/.notes": "hi\n"}
    assert anywhere.git("status", "--porcelain") == ""


def test_a_prebuilt_ctest_folder_never_reads_an_older_file_in_place_of_an_artifact(project):
    old = project.write("build/data", "old")
    project.write("build/CTestTestfile.cmake", f"add_test(reads cat {old})")
    make = command("echo new > build/data", artifacts=["build/data"])
    project.workflow({"make": make, "unit": {"kind": "ctest", "root": "build", "needs": ["make"]}})
    assert f"would read the older {old}" in project.accelci("run").expect(1).output
