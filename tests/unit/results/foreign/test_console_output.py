"""Console output that is given as text. tests/integration/merge has what real tools print."""

import textwrap

import pytest

from accelci.errors import UsageError
from accelci.results.foreign import cases_in_output, nothing_ran


def by_name(output):
    return {case.name.removeprefix("m.T::"): case for case in cases_in_output(output)}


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


def ctest_log(*statuses):
    entries = "".join(
        f"    Start {n}: t{n}\n{n}/2 Test #{n}: t{n} ....{s}   0.00 sec\n" for n, s in enumerate(statuses, 1)
    )
    return f"Test project /b\n{entries}\n100% tests passed, 0 tests failed out of 2\n"


def test_nothing_ran_in_a_very_quiet_pytest():
    assert nothing_ran("ss      [100%]\n") == "it skipped every case"
    assert nothing_ran("s.      [100%]\n") is None


def test_nothing_ran_in_ctest():
    assert nothing_ran(ctest_log("***Skipped", "***Not Run (Disabled)")) == "it skipped every case: Skipped"
    assert nothing_ran("Test project /b\nNo tests were found!!!\n") == "it ran no case"
    assert nothing_ran(ctest_log("***Skipped", "   Passed")) is None


@pytest.mark.parametrize(
    ("output", "failing"),
    [
        ("== short test summary info ==\nFAILED a.py::t[1] - assert 0\n1 failed, 2 passed in 0.1s", ["a.py::t[1]"]),
        ("== 2 passed, 1 error in 0.1s ==", ["pytest"]),
        ("FAILED to connect - trying again\n2 passed, 1 xfailed in 0.1s", []),
        ("== test session starts ==\n[  FAILED  ] Quoted.Case (1 ms)\n== 1 passed in 0.1s ==", []),
    ],
)
def test_failures_of_pytest(output, failing):
    assert list(by_name(output)) == failing


def test_a_result_in_the_part_of_the_output_that_was_not_kept_is_no_failure():
    output = "[ RUN      ] A.Loud\n\n[accelci: 1,024 bytes left out]\n[ RUN      ] A.Last\n[       OK ] A.Last (1 ms)\n"
    assert [(case.name, case.outcome) for case in cases_in_output(output)] == [("A.Last", "passed")]
