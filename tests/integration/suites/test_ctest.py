import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.agent.ctest.watch import Search, compile_pattern

SUITE = {"ops": {"kind": "ctest", "root": "build"}}
ENTRY = """
    function(entry name script)
      add_test(NAME ${name} COMMAND sh -c "${script}")
      if(ARGC GREATER 2)
        cmake_parse_arguments(PARSE_ARGV 2 the "" "" "")
        set_tests_properties(${name} PROPERTIES ${the_UNPARSED_ARGUMENTS})
      endif()
    endfunction()
"""


@pytest.mark.slow
def test_outcomes_are_those_of_real_ctest(project, cmake):
    project.write("data/here", "")
    for name, text in {
        "late": '(while kill -0 $$; do sleep 0.05; done; sleep "$1"; echo late) 2>/dev/null &',
        "never_closes": "(while kill -0 $$; do sleep 0.05; done; while echo go; do sleep 0.1; done) &",
        "no_shebang": 'test "$1" = "a b"',
        "foreign_binary": "\x7fELF\0",
    }.items():
        project.write(name, text).chmod(0o755)
    cmake.configure(
        ENTRY
        + r"""
    entry(passes "true")
    entry(fails "echo the cause && exit 3")
    entry(crashes [[kill -SEGV $$]])
    entry(hangs "sleep 60" TIMEOUT 0.5)
    entry(hangs_after_match "echo go && sleep 60" TIMEOUT_AFTER_MATCH "0.5;go")
    entry(hangs_with_a_match "echo fine && sleep 60" TIMEOUT 0.5 PASS_REGULAR_EXPRESSION fine)
    entry(will_fail "false" WILL_FAIL ON)
    entry(will_fail_passes "true" WILL_FAIL ON)
    entry(will_fail_crashes [[kill -ABRT $$]] WILL_FAIL ON)
    entry(will_fail_by_rule "echo bad" WILL_FAIL ON FAIL_REGULAR_EXPRESSION bad)
    entry(pass_rule "echo all fine && exit 1" PASS_REGULAR_EXPRESSION "nope;f[aeiou]+ne")
    entry(pass_rule_unmet "echo other" PASS_REGULAR_EXPRESSION fine)
    entry(pass_rule_crashes [[echo fine && kill -SEGV $$]] PASS_REGULAR_EXPRESSION fine)
    entry(fail_rule "echo fine && echo bad >&2" PASS_REGULAR_EXPRESSION fine FAIL_REGULAR_EXPRESSION bad)
    entry(fail_rule_in_cut_output "seq 200000 && echo bad && seq 200000" FAIL_REGULAR_EXPRESSION ".*bad.*")
    entry(fail_rule_after_exit "sh ../late 0.6" FAIL_REGULAR_EXPRESSION late)
    entry(pass_rule_after_exit "sh ../late 0" PASS_REGULAR_EXPRESSION late)
    entry(never_closes "sh ../never_closes" FAIL_REGULAR_EXPRESSION bad TIMEOUT_AFTER_MATCH "0.5;go")
    add_test(NAME no_shebang COMMAND ${PROJECT_SOURCE_DIR}/no_shebang "a b")
    add_test(NAME foreign_binary COMMAND ${PROJECT_SOURCE_DIR}/foreign_binary)
    entry(skip_rule "echo no card && exit 1" SKIP_REGULAR_EXPRESSION "no card")
    entry(skip_code "exit 77" SKIP_RETURN_CODE 77 WILL_FAIL ON)
    entry(skip_code_unmet "exit 76" SKIP_RETURN_CODE 77)
    entry(dot_spans_lines "echo a && echo b" PASS_REGULAR_EXPRESSION "^a.b")
    entry(caret_is_the_start "echo a && echo b" PASS_REGULAR_EXPRESSION "^b")
    entry(dollar_is_the_end "echo a" PASS_REGULAR_EXPRESSION "a$")
    entry(no_classes "echo 7" PASS_REGULAR_EXPRESSION [[\d]])
    entry(no_counts "echo 'a{2}'" PASS_REGULAR_EXPRESSION "a{2}")
    entry(disabled "false" DISABLED ON)
    entry(folder "test -f here" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/data)
    entry(no_folder "true" WORKING_DIRECTORY /no/such)
    entry(required "true" REQUIRED_FILES ${PROJECT_SOURCE_DIR}/data)
    entry(required_missing "true" REQUIRED_FILES /no/such WILL_FAIL ON)
    entry(variables [[test "$A|$B|$C|$HOME" = "x=1|0:1:2|c|"]] ENVIRONMENT "A=x=1;B=1;C=c" ENVIRONMENT_MODIFICATION
          "B=path_list_append:2;B=path_list_prepend:0;C=string_append:x;C=reset:;HOME=unset:")
    entry(bad_modification "true" ENVIRONMENT_MODIFICATION "A=double:1")
    add_test(NAME missing COMMAND no-such-program)
    set_tests_properties(missing PROPERTIES WILL_FAIL ON)
    add_test(NAME missing_behind_env COMMAND ${CMAKE_COMMAND} -E env A=1 no-such-program)
    add_test(NAME crashes_behind_env COMMAND ${CMAKE_COMMAND} -E env A=1 sh -c [[kill -SEGV $$]])

    entry(uses_tool_last "rm tool" FIXTURES_CLEANUP tool)
    add_test(NAME uses_tool COMMAND ${PROJECT_BINARY_DIR}/tool)
    set_tests_properties(uses_tool PROPERTIES FIXTURES_REQUIRED tool)
    entry(makes_tool "printf '#!/bin/sh' > tool && chmod +x tool" FIXTURES_SETUP tool)
    entry(broken_setup "false" FIXTURES_SETUP broken)
    entry(needs_broken "true" FIXTURES_REQUIRED broken)
    entry(cleans_broken "true" FIXTURES_CLEANUP broken)
    entry(skipped_setup "exit 77" FIXTURES_SETUP skipped SKIP_RETURN_CODE 77)
    entry(needs_skipped "true" FIXTURES_REQUIRED skipped)
    entry(knows_it_is_under_ctest "printenv CTEST_INTERACTIVE_DEBUG_MODE")
    entry(second "rm first" DEPENDS first)
    entry(first "sleep 0.2 && touch first && false")
    """
    )
    project.workflow(SUITE)
    run = project.accelci("run").expect(1)
    assert cmake.colours(run) == cmake.ctest()
    assert {name for name, outcome in run.outcomes().items() if outcome == "error"} == {
        *("crashes", "will_fail_crashes", "pass_rule_crashes", "crashes_behind_env"),
        *("hangs", "hangs_after_match", "hangs_with_a_match", "never_closes", "foreign_binary"),
        *("missing", "missing_behind_env", "no_folder", "required_missing", "bad_modification"),
    }
    assert run.test("needs_broken")["reason"] == "needs"
    for name, cause in {
        "fails": "status 3: the cause",
        "crashes": "SIGSEGV",
        "missing": "no-such-program was not found",
        "missing_behind_env": "no-such-program",
        "hangs_after_match": "timed out after 0.5 s",
        "never_closes": "kept its output open",
        "foreign_binary": "Exec format error",
    }.items():
        assert cause in run.test(name)["message"]
    assert "bytes left out" in run.log("fail_rule_in_cut_output")
    assert run.log("fail_rule_after_exit") == "late\n"

    alone = project.accelci("run", "uses_tool").expect(0)
    assert alone.outcomes() == dict.fromkeys(["makes_tool", "uses_tool", "uses_tool_last"], "passed")


def test_selection_is_ctests(project, cmake):
    cmake.configure(
        ENTRY
        + """
    entry(op_add "true" LABELS fast FIXTURES_REQUIRED data)
    entry(op_mul "true" LABELS "fast;flaky")
    entry(op_div "true" LABELS fast)
    entry(op_conv "true")
    entry(model "true" LABELS fast)
    entry(fetch "true" FIXTURES_SETUP data)
    entry(preset_variables [[test "$A|$B|$C" = "a=1|own|a=1:c"]] ENVIRONMENT B=own)
    """
    )
    args = ["-R", "^op_", "-E", "div", "-L", "fast", "-LE", "flaky"]
    configure = {"name": "base", "binaryDir": "build", "environment": {"A": "a=1"}}
    test = {"name": "ci", "configurePreset": "base", "environment": {"B": "b", "C": "$env{A}:c"}}
    test["filter"] = {"include": {"name": "^preset"}}
    project.write(
        "CMakePresets.json", json.dumps({"version": 3, "configurePresets": [configure], "testPresets": [test]})
    )
    project.workflow({"ops": SUITE["ops"] | {"args": args}, "preset": {"kind": "ctest", "args": "--preset ci"}})
    run = project.accelci("run").expect(0)
    assert run.outcomes("ops/box") == cmake.ctest(*args) == {"op_add": "passed", "fetch": "passed"}
    assert run.outcomes("preset/box") == cmake.ctest("--preset", "ci") == {"preset_variables": "passed"}

    project.workflow({"ops": SUITE["ops"] | {"args": "-R nothing"}, "unbuilt": {"kind": "ctest"}})
    run = project.accelci("run").expect(1)
    assert [cell["verdict"] for cell in run.results["cells"]] == ["inconclusive", "failed"]
    assert "has no CTestTestfile.cmake" in run.test("collection")["message"]


def test_serial_entries_locks_and_resource_groups(project, cmake):
    project.write("other/CMakeLists.txt", "add_test(NAME twin COMMAND false)")
    cmake.configure(
        ENTRY
        + """
    foreach(n 1 2 3)
      entry(locked${n} "mkdir held && sleep 0.2 && rmdir held" RESOURCE_LOCK "the 端口/1")
      entry(plain${n} "sleep 0.2")
    endforeach()
    entry(serial "sleep 0.2" RUN_SERIAL ON)
    entry(pair "env" RESOURCE_GROUPS "2,npus:4")
    entry(too_wide "true" RESOURCE_GROUPS "5,npus:1")
    entry(leaks "sleep 60 >/dev/null 2>&1 &" FAIL_REGULAR_EXPRESSION bad)
    entry(fails_with_open_output "sleep 600 & false" FAIL_REGULAR_EXPRESSION bad)
    entry(serves_with_open_output [[sleep 600 & echo $! | tee pid]] FIXTURES_SETUP db PASS_REGULAR_EXPRESSION [0-9])
    entry(client [[kill $(cat pid)]] FIXTURES_REQUIRED db)
    add_test(NAME twin COMMAND true)
    add_subdirectory(other)
    """
    )
    project.workflow(SUITE, {"devices": 4})
    run = project.accelci("run").expect(1)
    assert {name: got for name, got in run.outcomes().items() if got != "passed"} == {
        "too_wide": "skipped",
        "twin #2": "failed",
        "fails_with_open_output": "failed",
    }
    spans = {
        name: (a["started"], a["started"] + a["seconds"]) for name, t in run.tests().items() for a in t["attempts"]
    }
    began, ended = spans.pop("serial")
    assert all(end <= began or ended <= start for start, end in spans.values())
    first, second = run.test("pair")["attempts"][0]["devices"]
    assert set(re.findall(r"CTEST_RESOURCE_GROUP_(.*)", run.log("pair"))) == {
        *("COUNT=2", "0=npus", "1=npus"),
        *(f"0_NPUS=id:{first},slots:4", f"1_NPUS=id:{second},slots:4"),
    }
    assert "sleep 60" in run.test("leaks")["leaks"][0]


@pytest.mark.slow
def test_cases_inside_an_entry(project, cmake):
    project.write(
        "cases.py",
        """
        import time, unittest
        class Mixed(unittest.TestCase):
            def test_good(self): pass
            def test_bad(self): self.assertEqual(1, 2)
        class Skipped(unittest.TestCase):
            def test_it(self): self.skipTest("no card")
        class Stuck(unittest.TestCase):
            def test_waits(self):
                print("waiting", flush=True)
                time.sleep(60)
        """,
    )
    project.write(
        "gtest.txt",
        """
        [==========] Running 1 test from 1 test suite.
        [ RUN      ] Ops.Add
        add.cc:4: Failure
        [  FAILED  ] Ops.Add (0 ms)
        [==========] 1 test from 1 test suite ran. (0 ms total)
        [  PASSED  ] 0 tests.
        """,
    )
    cmake.configure(
        ENTRY
        + """
    foreach(name Mixed Skipped Stuck)
      add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=.. python -m unittest -v cases.${name})
    endforeach()
    set_tests_properties(Stuck PROPERTIES TIMEOUT_AFTER_MATCH "0.2;waiting")
    add_test(NAME pytest COMMAND python -m pytest ../cases.py::Skipped)
    entry(gtest "cat ../gtest.txt && false")
    entry(swallowed "cat ../gtest.txt")
    entry(piped "python -m pytest -q ../cases.py::Mixed | cat")
    entry(ruled "cat ../gtest.txt")
    set_tests_properties(ruled PROPERTIES PASS_REGULAR_EXPRESSION FAILED)
    """
    )
    project.workflow(SUITE)
    run = project.accelci("run").expect(1)
    outcomes = {"Mixed": "failed", "Skipped": "skipped", "Stuck": "error", "gtest": "failed", "swallowed": "failed"}
    assert run.outcomes() == outcomes | {"pytest": "skipped", "piped": "failed", "ruled": "passed"}
    [case] = run.test("Mixed")["attempts"][0]["cases"]
    assert "test_bad" in case["name"]
    assert "1 != 2" in run.test("Mixed")["message"]
    assert "no card" in run.test("Skipped")["message"]
    assert "test_waits`" in run.test("Stuck")["message"]
    assert "Ops.Add" in json.dumps(run.test("gtest")["attempts"][0]["cases"])
    assert any("ruled passes by its PASS_REGULAR_EXPRESSION" in warning for warning in run.results["warnings"])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab.*+?|()[]^$\\{}-&é\n", max_size=10))
def test_any_pattern_is_read_and_its_escaped_form_matches_itself(text):
    compile_pattern(text)
    assert compile_pattern(re.sub(r"[][.*+?|()^$\\]", r"\\\g<0>", text)).fullmatch(text.encode())


def test_rules_hold_beyond_one_window():
    search = Search({"middle": ["needle"], "start": ["^x"], "early end": ["x$"], "end": ["last\n$"]})
    for piece in [b"first", *[b"x" * 2**20] * 9, b"nee", b"dle", *[b"x" * 2**20] * 9, b"last"]:
        search.feed(piece)
    search.look(final=True)
    assert set(search.found) == {"middle", "end"}
