"""What history's durations are used for."""

import re

import pytest


@pytest.mark.slow
def test_history_puts_long_tests_first_and_gives_plan_its_estimate(project):
    project.pytest_suite(
        "import time\ndef test_short(): pass\ndef test_middle(): time.sleep(0.6)\ndef test_long(): time.sleep(1.4)",
        devices=2,
    )

    def order():
        tests = project.accelci("run").expect(0).tests()
        return [name.split("_")[-1] for name in sorted(tests, key=lambda name: tests[name]["attempts"][0]["started"])]

    assert "By history" not in project.accelci("plan").expect(0).output
    assert order() == ["short", "middle", "long"]
    estimate = re.search(r"about ([\d.]+)s on free cards \(([\d.]+)s of card", project.accelci("plan").expect(0).output)
    assert 2.0 <= float(estimate[1]) < 4.0 <= float(estimate[2])
    assert order() == ["long", "middle", "short"]
