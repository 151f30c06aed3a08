"""A project laid out as Paddle's plugins are, with no Paddle in it."""

import pytest

SUITE = {"preset": "paddle", "root": "backends/mlu/build", "disable": "backends/mlu/tools/disable_ut_mlu"}
TESTS = "backends/mlu/tests"
CASE = "import os, unittest\n{}\nclass TestIt({}):\n    def test_it(self): {}\n"
SUBTESTS = "\n        for skips in {}:\n            with self.subTest(): skips and self.skipTest('no fp16')"
HAS = "self.assertEqual(os.environ.get('ACCELCI_DEVICE_COUNT', '{0}'), '{0}')"


def case(body="pass", base="unittest.TestCase", head=""):
    return CASE.format(head, base, body)


@pytest.fixture
def plugin(project, cmake):
    project.write(
        "tools/test_runner.py",
        """
        import importlib, io, os, sys, unittest
        sys.path.append(os.getcwd())
        report = io.StringIO()
        tests = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(sys.argv[1]))
        if not unittest.TextTestRunner(stream=report).run(tests).wasSuccessful():
            sys.exit(f"{sys.argv[1]} failed\\n {report.getvalue()}")
        """,
    )
    files = {
        "dist_base": "import unittest\nclass TestDistBase(unittest.TestCase): pass\n",
        "middle": "import dist_base as base\nclass Pair(base.TestDistBase): pass\n",
        "bases/__init__": "from .pairs import *\n",
        "bases/pairs": "from . import *\nfrom middle import Pair\nTwo = Pair\n",
        "test_starred": case(HAS.format(2), "Two", "from bases import *"),
        "test_some_subtests": case(SUBTESTS.format([False, True])),
        "test_no_subtest": case(SUBTESTS.format([True, True])),
        "test_gather_op": case(HAS.format(1), "TestCase", "from bases import *\nfrom unittest import *"),
        "test_wrong_op": case("self.assertEqual(1, 2)"),
        "test_skipped_op": case("self.skipTest('no card')"),
        "test_crashing_op": case("os.abort()"),
        "test_broken_file": "class (",
        "test_allgather": case(HAS.format(2), "Two", "from middle import Pair as Two"),
        "test_labelled": case(HAS.format(2)),
        "test_exclusive": case(HAS.format(3)),
        "test_by_glob": case(HAS.format(2)),
        "test_nightly": case(HAS.format(2)),
        "test_top_k_op": case(),
        "test_top_k_op_v2": case(),
        "test_set_value_op": case(),
    }
    for name, text in files.items():
        project.write(f"{TESTS}/{name}.py", text)
    project.write(
        "backends/mlu/tools/disable_ut_mlu",
        b"disable_ut_npu\r\ntest_top_k_op \r\n\r\ntest_set_value_op.py\r\ntest_long_gone\r\ntest_other_name\r\n",
    )
    cmake.write(
        f"""
        file(GLOB sources {TESTS}/*.py)
        file(COPY ${{sources}} {TESTS}/bases DESTINATION tests)
        foreach(source ${{sources}})
          get_filename_component(name ${{source}} NAME_WE)
          if(name MATCHES ^test_)
            add_test(NAME ${{name}} WORKING_DIRECTORY ${{PROJECT_BINARY_DIR}}/tests
              COMMAND ${{CMAKE_COMMAND}} -E env PYTHONPATH=${{PROJECT_SOURCE_DIR}}
                      python ${{PROJECT_SOURCE_DIR}}/tools/test_runner.py ${{name}})
          endif()
        endforeach()
        add_test(NAME test_other_name WORKING_DIRECTORY ${{PROJECT_BINARY_DIR}}/tests
          COMMAND python ${{PROJECT_SOURCE_DIR}}/tools/test_runner.py test_set_value_op)
        set_tests_properties(test_labelled PROPERTIES LABELS RUN_TYPE=DIST)
        set_tests_properties(test_exclusive PROPERTIES LABELS RUN_TYPE=EXCLUSIVE)
        set_tests_properties(test_nightly PROPERTIES LABELS RUN_TYPE=DIST:NIGHTLY)
        """
    )
    return SUITE | {"build": 'cmake -S "$ACCELCI_SOURCE" -B .', "widths": {"test_by_*": 2}}


def held_against_ctest(run, cmake):
    cmake.configure()
    real = cmake.ctest()
    assert real["test_skipped_op"] == "passed"  # CTest's false green
    skipped = [
        "test_skipped_op",
        "test_no_subtest",
        "test_other_name",
        "test_nightly",
        "test_top_k_op",
        "test_set_value_op",
    ]
    assert cmake.colours(run) == real | dict.fromkeys(skipped, "skipped")
    assert run.outcomes()["test_crashing_op"] == "error"
    assert "test_it" in run.test("test_wrong_op")["attempts"][0]["cases"][0]["name"]
    assert "disable_ut_mlu" in run.test("test_set_value_op")["message"]
    [warning] = [warning for warning in run.results["warnings"] if "matches no test" in warning]
    assert "test_long_gone" in warning


def test_outcomes_widths_and_lists(project, cmake, plugin):
    project.workflow({"ops": plugin}, {"devices": 3})
    held_against_ctest(project.accelci("run").expect(1), cmake)


@pytest.mark.extended
@pytest.mark.engine
def test_in_containers_on_simulated_cards(project, cmake, plugin, rig):
    flags = "assert os.environ['FLAGS_npu_storage_format'] + os.environ['FLAGS_call_stack_level'] == '02'"
    project.write(f"{TESTS}/test_gather_op.py", case(f"{flags} if 'ACCELCI_VENDOR' in os.environ else True"))
    project.prefix, project.env["DOCKER_HOST"] = rig.prefix, rig.docker_host
    runner = {"backend": "docker", "vendor": "ascend", "image": rig.image, "network": "none", "devices": [0, 1, 2]}
    project.workflow({"ops": plugin}, runner)
    held_against_ctest(project.accelci("run").expect(1), cmake)


@pytest.mark.extended
@pytest.mark.slow
def test_a_change_enables_its_disabled_tests_and_nightly_is_asked_for(project, plugin):
    project.workflow({"ops": plugin | {"nightly": True, "args": "-R 'top_k_op$|set_value|nightly|other_name'"}})
    base = project.commit()
    project.write("backends/mlu/kernels/top_k_kernel.cc", "")
    project.write("backends/npu/kernels/set_value_kernel.cc", "")
    project.write("backends/mlu/tools/test_runner.py", "")
    run = project.accelci("run", "--changed-since", base).expect(0)
    one_file = ["test_set_value_op", "test_other_name"]
    assert run.outcomes() == {"test_top_k_op": "passed", "test_nightly": "passed"} | dict.fromkeys(one_file, "skipped")

    project.git("clean", "-qfdx", "backends")
    project.write(f"{TESTS}/test_set_value_op.py", case("self.assertTrue(False)"))
    run = project.accelci("run", "--changed-since", base).expect(1)
    assert run.outcomes() == {"test_top_k_op": "skipped", "test_nightly": "passed"} | dict.fromkeys(one_file, "failed")
