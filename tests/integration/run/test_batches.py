"""Very short tests go out in batches, and nothing may be lost by that."""

import pytest

from support.backends import journal


@pytest.mark.slow
def test_each_crash_output_and_leak_still_goes_to_its_own_test(project):
    project.pytest_suite(
        """
        import os, subprocess, pytest
        @pytest.mark.parametrize("n", range(1200))
        def test_it(n):
            if n % 7 == 0:
                print("output of", n)
            if n == 500:
                os.abort()
            if n == 900:
                subprocess.Popen(["sleep", "600"])
            assert n % 101
        """
    )
    run = project.accelci("run").expect(1)
    for n, test in enumerate(run.tests().values()):
        [attempt] = test["attempts"]
        assert test["outcome"] == ("error" if n == 500 else "passed" if n % 101 else "failed")
        assert bool(test["leaks"]) == (n == 900)
        if n != 500:
            log = attempt["log"] and (run.folder / attempt["log"]).read_text()
            assert log == (None if n % 7 else f"output of {n}\n")


def test_a_long_test_does_not_keep_the_rest_of_its_batch_from_an_idle_card(project):
    project.pytest_suite(
        """
        import os, time, pytest
        @pytest.mark.parametrize("n", range(600))
        def test_it(n):
            os.makedirs(f"ran/{n}")
            while n == 200 and len(os.listdir("ran")) < 600:
                time.sleep(0.05)
        """,
        timeout=30,
    )
    run = project.accelci("run").expect(0)
    assert sum(event["event"] == "attempt_finished" for event in journal(run.folder)) == 600
