"""Whether two failed tests explain how a command ended."""

import pytest

from accelci.suites.early_stops import odd_end


@pytest.mark.parametrize(
    ("command", "status", "output"),
    [
        ("pytest -q --maxfail=3 --maxfail 0", 1, ""),
        ("bash -x run.sh; make -f test.mk", 1, ""),
        ("ctest -Q", 8, ""),
        ("pytest -n2", 1, "replacing crashed worker gw0\nworker 'gw0' crashed while running 'a.py::t'\n"),
        ("make test", 2, "The following tests FAILED:\nmake: *** [Makefile:7: test] Error 8\n"),
        ("make check", 2, "make[1]: *** [Makefile:2: unit] Error 1\nmake: *** [Makefile:5: check] Error 2\n"),
    ],
)
def test_an_ordinary_end(command, status, output):
    assert odd_end([command], {}, status, output, 2) == ""


@pytest.mark.parametrize(
    ("command", "env", "status", "output", "cause"),
    [
        ("pytest", {}, 2, "", "status 2"),
        ("pytest", {}, 8, "", "status 8"),
        ("make check", {}, 2, "make: *** [Makefile:2: unit] Error 7\n", "status 7"),
        ("./run.sh", {}, 1, "!!!! stopping after 2 failures !!!!\n", "pytest stopped"),
        ("pytest -n2", {}, 1, "replacing crashed worker gw0\n= xdist: maximum crashed workers reached: 8 =", "stopped"),
        ("pytest -qn2", {}, 1, "worker 'gw0' crashed while running 'a.py::t'\n", "crashed"),
        ("pytest --cov", {}, 1, "ERROR: Coverage failure: total of 14 is less than fail-under=90\n", "coverage"),
        ("pytest tests -vx >log", {}, 1, "", "-vx stopped"),
        ("pytest --maxfail 2 >log", {}, 1, "", "--maxfail stopped"),
        ("./run.sh", {"PYTEST_ADDOPTS": "-x"}, 1, "", "-x stopped"),
        ("python -m xmlrunner discover -f", {}, 1, "", "-f stopped"),
        ("ctest --stop-on-failure", {}, 8, "", "--stop-on-failure stopped"),
        ("./ops --gtest_fail_fast", {}, 1, "", "--gtest_fail_fast stopped"),
        ("./ops", {"GTEST_FAIL_FAST": "1"}, 1, "", "GTEST_FAIL_FAST stopped"),
    ],
)
def test_a_crash_or_an_early_stop(command, env, status, output, cause):
    assert cause in odd_end([command], env, status, output, 2)
