"""What history's durations are used for."""

import re
import sqlite3
from contextlib import closing

import pytest


@pytest.mark.slow
@pytest.mark.extended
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


@pytest.mark.slow
@pytest.mark.extended
def test_short_tests_use_the_slot_that_a_wide_test_waits_for_beside_a_long_one(project):
    project.write(
        "test_it.py",
        """
        import os, time, pytest

        def wait_for(name):
            while os.path.exists("armed") and not os.path.exists(name):
                time.sleep(0.05)

        def test_long():
            open("long-began", "w").close()
            for n in range(5):
                wait_for(f"short-{n}")

        @pytest.mark.parametrize("n", range(5))
        def test_short(n):
            wait_for("gate-open")
            time.sleep(0.3)
            open(f"short-{n}", "w").close()
        """,
    )
    gate = {"kind": "command", "command": "until [ -e long-began ]; do sleep 0.05; done; touch gate-open", "devices": 0}
    wide = {"kind": "command", "command": "true", "devices": 2, "needs": ["gate"]}
    project.workflow({"unit": {"kind": "pytest", "timeout": 30}, "gate": gate, "wide": wide})
    project.accelci("run").expect(0)
    with closing(sqlite3.connect(project.env["ACCELCI_STATE"] + "/history.db")) as history, history:
        assert history.execute("UPDATE tests SET seconds = 600 WHERE name LIKE '%test_long'").rowcount == 1
    for mark in ("long-began", "gate-open", *(f"short-{n}" for n in range(5))):
        (project.root / mark).unlink()
    project.write("armed", "")
    tests = project.accelci("run").expect(0).tests()
    assert max(tests, key=lambda name: tests[name]["attempts"][0]["started"]) == "wide"
