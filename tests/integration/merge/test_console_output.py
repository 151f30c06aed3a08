"""unittest's and GoogleTest's console output."""

import subprocess
import sys
import textwrap
from collections import Counter

import pytest

from accelci.errors import UsageError
from accelci.results.foreign import cases_in_output, decoding, nothing_ran

MIXED = '''
class T(unittest.TestCase):
    def test_glued(self): os.write(2, b"loading kernel")
    def test_says_error(self): os.write(2, b"ERROR\\nFAIL: test_x (m.T)\\n")
    def test_says_ok(self):
        """Looks done ... ok"""
        os.write(2, b"ok\\n")
        self.assertEqual(1, 2)
    def test_raises(self): raise OSError("no memory")
    def test_skips(self): self.skipTest("needs 8 cards ... ok")
    def test_subtests(self):
        for i in range(3):
            with self.subTest(i=i): self.assertLess(i, 1)
    @unittest.expectedFailure
    def test_unexpected(self): pass
'''
SKIPS = """
class T(unittest.TestCase):
    def test_a(self): self.skipTest("no card")
"""
CLASS_SKIPS = """
class U(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise unittest.SkipTest("no card")
    def test_u(self): pass
"""
PASSES = "class V(unittest.TestCase):\n    def test_v(self): pass\n"


@pytest.fixture
def unittest(tmp_path):
    def run(source, *args):
        (tmp_path / "m.py").write_text(f"import os, unittest\n{source}")
        command = [sys.executable, "-B", "-m", "unittest", *args, "m"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    return run


def by_name(output):
    return {case.name.removeprefix("m.T::"): case for case in cases_in_output(output)}


def test_verbose_unittest(unittest):
    cases = by_name(unittest(MIXED, "-v"))
    assert {name: (case.outcome, case.message) for name, case in cases.items()} == {
        "test_glued": ("passed", ""),
        "test_says_error": ("passed", ""),
        "test_says_ok": ("failed", "AssertionError: 1 != 2"),
        "test_raises": ("error", "OSError: no memory"),
        "test_skips": ("skipped", "needs 8 cards ... ok"),
        "test_subtests": ("failed", "AssertionError: 1 not less than 1"),
        "test_unexpected": ("failed", "unexpected success"),
    }
    assert "2 not less than 1" in cases["test_subtests"].details


def test_unittest_without_names_is_still_counted(unittest, outcomes):
    output = unittest(MIXED.replace("@unittest.expectedFailure", ""))
    assert Counter(outcomes(output).values()) == {"passed": 3, "failed": 2, "error": 1, "skipped": 1}
    assert set(by_name(output)) == {"test_says_ok", "test_raises", "test_subtests"}


def test_a_printed_block_is_no_failure_where_the_footer_says_ok(unittest):
    block = f"\\n{'=' * 70}\\nFAIL: test_v (m.V.test_v)\\n{'-' * 70}\\nboom\\n"
    output = unittest(PASSES.replace("pass", f"os.write(2, b'{block}')"), "-v")
    assert [case.outcome for case in cases_in_output(output)] == ["passed"]


def test_a_failure_whose_block_is_lost_still_fails(unittest):
    output = unittest(MIXED, "-v").replace("ERROR: test_raises", "another rank's line")
    assert by_name(output)["test_raises"].outcome == "error"


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\r\r\n"])
def test_line_endings_and_lines_of_other_tools(unittest, outcomes, monkeypatch, ending):
    output = unittest(MIXED, "-v")
    expected = outcomes(output)
    monkeypatch.setattr(decoding, "PIECE_BYTES", 7)
    assert outcomes(f"    Start 1: warm-up\n{output}".replace("\n", ending)) == expected


def test_a_crash_names_the_test_that_was_running(unittest, outcomes):
    output = unittest(PASSES + "    def test_w(self): os._exit(0)\n", "-v")
    assert outcomes(output) == {"m.V::test_v": "passed", "m.V::test_w": "error"}


def test_a_log_cut_anywhere_before_its_verdict_is_never_green(unittest, outcomes):
    output = unittest(PASSES + SKIPS, "-v")
    for end in range(output.index(" ... ") + 5, output.rindex("OK") + 1):
        assert "error" in outcomes(output[:end]).values()


@pytest.mark.parametrize(
    ("source", "args", "reason"),
    [
        ("", [], "it ran no case"),
        (SKIPS, [], "it skipped every case"),
        (SKIPS, ["-v"], "it skipped every case: no card"),
        (CLASS_SKIPS, [], "it skipped every case"),
        (CLASS_SKIPS + PASSES, [], None),
        (SKIPS + PASSES, [], None),
        (SKIPS + PASSES, ["-v"], None),
        (
            SKIPS.replace('def test_a(self): self.skipTest("no card")', "test_a = unittest.expectedFailure(int)"),
            [],
            None,
        ),
    ],
)
def test_nothing_ran_in_unittest(unittest, source, args, reason):
    assert nothing_ran(unittest(source, *args)) == reason


def test_nothing_ran_needs_proof(unittest):
    empty = unittest("")
    assert nothing_ran("Ran 0 tests in 0.000s\nOK\n") is None
    assert nothing_ran("") is None
    assert nothing_ran(empty + unittest(PASSES)) is None
    assert nothing_ran(f"=== test session starts ===\n{empty}") is None


@pytest.mark.parametrize(
    ("summary", "reason"),
    [
        ("==== 2 skipped in 0.01s ====", "it skipped every case"),
        ("\x1b[33m1 skipped, 3 deselected, 1 warning in 62.10s (0:01:02)\x1b[0m", "it skipped every case"),
        ("==== no tests ran in 0.01s ====", "it ran no case"),
        ("3 deselected in 0.01s", "it ran no case"),
        ("==== 1 passed, 2 skipped in 0.01s ====", None),
        ("1 skipped, 1 xfailed in 0.01s", None),
        ("1 skipped, 2 subtests passed in 0.01s", None),
        ("1 skipped in 0.01s\n1 passed in 0.01s", None),
        ("1 skipped in 0.01s\n==== test session starts ====", None),
        (f"{'-' * 70}\nRan 0 tests in 0.000s\n\nOK\n1 passed in 0.01s", None),
    ],
)
def test_nothing_ran_in_pytest(summary, reason):
    assert nothing_ran(f"==== test session starts ====\n{summary}\n") == reason


def test_a_count_beyond_reason_is_refused(read):
    with pytest.raises(UsageError, match="without naming"):
        read(f"{'-' * 70}\nRan 999999999 tests in 0.1s\n\nOK\n")


def googletest(body, ran, summary):
    header = f"[==========] Running {ran} tests from 1 test suite.\n[----------] Global test environment set-up.\n"
    return f"{header}{textwrap.dedent(body)}[==========] {ran} tests from 1 test suite ran. (1 ms total)\n{summary}\n"


def test_googletest():
    body = """
        [ RUN      ] Op.Add
        loading[       OK ] Op.Add (3 ms)
        [ RUN      ] Sizes/Op.Mul/1
        [       OK ] Op.Other (0 ms)
        op.cc:9: Failure
        Value of: near
        [  FAILED  ] Sizes/Op.Mul/1, where GetParam() = 2 (0 ms)
        [ RUN      ] Op.Half
        op.cc:12: Skipped
        no fp16
        [  SKIPPED ] Op.Half (0 ms)
        """
    summary = (
        "[  PASSED  ] 1 test.\n[  FAILED  ] 1 test, listed below:\n[  FAILED  ] Sizes/Op.Mul/1, where GetParam() = 2"
    )
    output = googletest(body, 3, summary)
    assert [(case.name, case.outcome, case.message) for case in cases_in_output(output)] == [
        ("Op.Add", "passed", ""),
        ("Sizes/Op.Mul/1", "failed", "Value of: near"),
        ("Op.Half", "skipped", "no fp16"),
    ]
    assert nothing_ran(output) is None
    assert by_name(output[: output.index("op.cc:12")])["Op.Half"].outcome == "error"


def test_googletest_set_up(outcomes):
    assert nothing_ran(googletest("", 0, "[  PASSED  ] 0 tests.")) == "it ran no case"
    assert (
        nothing_ran(googletest("env.cc:4: Skipped\nno card\n", 2, "[  PASSED  ] 2 tests.")) == "it skipped every case"
    )
    body = "env.cc:4: Failure\nno card\n[ RUN      ] Op.Add\nop.cc:3: Skipped\n\n[  SKIPPED ] Op.Add (0 ms)\n"
    failed = googletest(body, 1, "[  PASSED  ] 0 tests.\n[  SKIPPED ] 1 test, listed below:")
    assert outcomes(failed) == {"set-up or tear-down": "error", "Op.Add": "not_run"}
    assert nothing_ran(failed) is None


def test_brief_googletest(outcomes):
    summary = "[==========] 3 tests from 1 test suite ran. (1 ms total)\n[  PASSED  ] 2 tests.\n"
    assert nothing_ran(summary) is None
    found = outcomes(f"op.cc:9: Failure\nFailed\n[  FAILED  ] Op.Mul (0 ms)\n{summary}")
    assert found == {"Op.Mul": "failed", "unnamed test #1": "passed", "unnamed test #2": "passed"}
