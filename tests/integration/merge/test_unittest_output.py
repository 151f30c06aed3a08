"""unittest's console output, as this Python writes it."""

import subprocess
import sys
from collections import Counter

import pytest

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
