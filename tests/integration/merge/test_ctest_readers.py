"""CTest's three formats, as the installed CTest writes them."""

import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("ctest"), reason="needs ctest")

ENTRIES = r"""
add_test(good true)
add_test(bad sh -c "seq 2000; echo mismatch; exit 1")
add_test(crash sh -c "kill -SEGV $$")
add_test(unbuilt ./unbuilt)
add_test(skips sh -c "exit 77")
add_test(off true)
add_test(silent true)
add_test("odd ... Passed" false)
add_test(quotes sh -c "printf 'Test project /x\n    Start 1: in\n1/1 Test #1: in ...   Passed    0.01 sec\n\n\
100%% tests passed, 0 tests failed out of 1\n'; exit 1")
add_test(last true)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(off PROPERTIES DISABLED ON)
set_tests_properties(silent PROPERTIES PASS_REGULAR_EXPRESSION wanted)
"""
TRUTH = {
    "good": "passed",
    "bad": "failed",
    "crash": "error",
    "unbuilt": "error",
    "skips": "skipped",
    "off": "skipped",
    "silent": "failed",
    "odd ... Passed": "failed",
    "quotes": "failed",
    "last": "passed",
}


@pytest.fixture
def ctest(tmp_path):
    def run(*args, entries=ENTRIES):
        (tmp_path / "CTestTestfile.cmake").write_text(entries)
        (tmp_path / "DartConfiguration.tcl").write_text(f"BuildDirectory: {tmp_path}\n")
        return subprocess.run(["ctest", *args], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout

    return run


@pytest.mark.parametrize("args", [[], ["--output-on-failure"], ["-j3", "--output-on-failure"], ["-V", "-j3"]])
def test_console(ctest, read, args):
    tests = read(ctest(*args))
    assert {name: test.outcome for name, test in tests.items()} == TRUTH
    assert ("mismatch" in tests["bad"].attempts[0].details) == bool(args)


def test_console_in_a_job_log(ctest, outcomes):
    lines = [b"building", *ctest().splitlines(), b"done"]
    assert outcomes(b"".join(b"2026-01-01T00:00:00.1234567Z \x1b[0;32m%s\x1b[0m\r\n" % line for line in lines)) == TRUTH


def test_dashboard(ctest, read, tmp_path):
    ctest("-T", "Test")
    [file] = tmp_path.glob("Testing/*/Test.xml")
    tests = read(file.read_bytes())
    assert {name: test.outcome for name, test in tests.items()} == TRUTH
    assert tests["bad"].attempts[0].details.endswith("2000\nmismatch")


def test_junit(ctest, outcomes, tmp_path):
    ctest("--output-junit", "out.xml")
    found = outcomes((tmp_path / "out.xml").read_bytes())
    assert found["crash"] in ("error", "failed")  # older releases leave out the cause
    assert found | {"crash": "error"} == TRUTH


def test_only_a_repeat_within_one_run_is_a_retry(ctest, outcomes, tmp_path):
    entries = 'add_test(shaky sh -c "test -e seen || ! touch seen")'
    assert outcomes(ctest("--repeat", "until-pass:2", entries=entries)) == {"shaky": "flaky"}
    (tmp_path / "seen").unlink()
    assert outcomes(ctest(entries=entries) + ctest(entries=entries)) == {"shaky": "failed"}


def test_a_cut_log_keeps_what_finished(ctest, outcomes):
    log = ctest(entries="add_test(one true)\nadd_test(two true)")
    cut = log[: log.index(b"2/2")]
    assert outcomes(cut) == {"one": "passed", "two": "not_run", "reading results": "error"}
    assert outcomes(cut + log)["reading results"] == "error"


def test_no_entries(ctest, outcomes):
    assert outcomes(ctest(entries="")) == {}
