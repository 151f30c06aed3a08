"""CTest's options and test presets, held against real CTest."""

import json
import re
import shutil
import subprocess

import pytest

from accelci.config.ctest import read_ctest_options
from rig import needs

ENTRIES = """
    add_test(NAME fails_second COMMAND mkdir marks/once)
    add_test(NAME passes_second COMMAND sh -c "! mkdir marks/first")
    add_test(NAME hangs_first COMMAND sh -c "! mkdir marks/hung || sleep 60")
    add_test(NAME own_limit COMMAND sleep 2.5)
    set_tests_properties(own_limit PROPERTIES TIMEOUT 60)
"""


def suite(args, **keys):
    return {"kind": "ctest", "root": "build", "args": args, **keys}


def presets(project, *tests, **keys):
    configure = {"name": "base", "binaryDir": "${sourceDir}/build", "generator": "Unix Makefiles"}
    document = {"version": 4, "configurePresets": [configure], "testPresets": tests}
    project.write("ci/base.json", json.dumps(document))
    own = {"name": "ci", "configurePreset": "base", "inherits": [test["name"] for test in tests], **keys}
    project.write("CMakePresets.json", json.dumps({"version": 4, "include": ["ci/base.json"], "testPresets": [own]}))


def attempts(run):
    return {name: [each["outcome"] for each in test["attempts"]] for name, test in run.tests().items()}


def test_every_option_of_the_installed_ctest_is_known(cmake):
    usage = subprocess.check_output(["ctest", "--help"], text=True)
    options = [
        option
        for line in re.findall(r"(?m)^  (-.*?)(?:  |$)", usage)
        for option in re.findall(r"(?:^|, ?)(--?\w[\w.-]*)", line)
    ]
    assert len(options) > 90
    for option in options:
        try:
            read_ctest_options([option])
        except ValueError as error:
            assert str(error).startswith(f"CTest's {option} ")  # noqa: PT017


@pytest.mark.variants
@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--repeat until-fail:3 -R second", {"fails_second": ["passed", "failed"], "passes_second": ["failed"]}),
        ("--repeat until-pass:3 -R second", {"fails_second": ["passed"], "passes_second": ["failed", "passed"]}),
        (
            "--repeat after-timeout:3 --timeout 2 -E fails",
            {"passes_second": ["failed"], "hangs_first": ["error", "passed"], "own_limit": ["passed"]},
        ),
    ],
)
def test_repeat_and_timeout(project, cmake, args, expected):
    cmake.configure(ENTRIES)
    marks = project.root / "build/marks"
    marks.mkdir()
    real = cmake.ctest(*args.split())
    shutil.rmtree(marks)
    marks.mkdir()
    project.workflow({"ops": suite(args)})
    run = project.accelci("run").expect("red" in real.values())
    assert attempts(run) == expected
    assert {name: "passed" if got[-1] == "passed" else "red" for name, got in expected.items()} == real


def test_a_preset_runs_as_its_parents_say(project, cmake):
    cmake.configure(ENTRIES)
    (project.root / "build/marks").mkdir()
    first = {"name": "first", "hidden": True, "execution": {"repeat": {"mode": "until-fail", "count": 2}}}
    second = {"name": "second", "hidden": True, "execution": {"repeat": {"mode": "until-pass", "count": 9}}}
    second["execution"]["timeout"] = 1
    second["output"] = {"outputOnFailure": True}
    presets(project, first, second, filter={"include": {"name": "fails|hangs"}}, execution={"testLoad": 4})
    project.workflow({"ops": suite("--preset=ci", root=".")})
    run = project.accelci("run").expect(1)
    assert attempts(run) == {"fails_second": ["passed", "failed"], "hangs_first": ["error"]}
    assert "output.outputOnFailure" in run.output
    assert "execution.testLoad" in run.output

    presets(project, first, execution={"enableFailover": True})
    assert "execution.enableFailover cannot be used" in project.accelci("run").expect(1).test("collection")["message"]
    project.workflow({"ops": suite("--rerun-failed")})
    assert re.search(r"accelci.yaml:\d+: suite 'ops': CTest's --rerun-failed", project.accelci("run").expect(2).output)


def test_jobs_order_and_passed_on_arguments(project, cmake):
    project.write("entry.sh", 'test "$2" = "a b" && mkdir busy && echo $1 >>order && sleep 0.1 && rmdir busy')
    cmake.configure("\n".join(f"add_test(t{n} sh {project.root}/entry.sh {n})" for n in range(6)))
    args = "-j1 --schedule-random --schedule-random-seed 1 -- 'a b'"
    project.workflow({"ops": suite(args), "none": suite("-R none --no-tests=error")}, {"devices": 4})
    run = project.accelci("run").expect(1)
    assert [*run.outcomes("ops/box").values()] == ["passed"] * 6
    order = (project.root / "build/order").read_text().split()
    assert sorted(order) == [*"012345"] != order
    assert "--no-tests" in run.test("collection")["message"]


def test_a_build_of_several_configurations(project, cmake):
    needs.require(shutil.which("ninja"), "needs ninja")
    project.env["CMAKE_GENERATOR"] = "Ninja Multi-Config"
    cmake.configure(
        """
        add_test(NAME agrees COMMAND sh -c "test $<CONFIG> = $CMAKE_CONFIG_TYPE")
        add_test(NAME debug_only COMMAND false CONFIGURATIONS Debug)
        """
    )
    presets(project, {"name": "release", "hidden": True, "configuration": "Release"})
    suites = {"debug": suite("-C Debug"), "preset": suite("--preset ci", root="."), "unset": suite("")}
    suites["wrong"] = suite("-C Fast")
    project.workflow(suites)
    run = project.accelci("run").expect(1)
    assert run.outcomes("debug/box") == {"agrees": "passed", "debug_only": "failed"}
    assert run.outcomes("preset/box") == cmake.ctest("--preset", "ci") == {"agrees": "passed"}
    for cell in ("unset/box", "wrong/box"):
        assert "Choose one with -C" in run.test("agrees", cell)["message"]
