"""`--low-priority`, between two real runs on two slots."""

import pytest

from support.project import wait_until

NIGHTLY = """
import os, pathlib, time, pytest
@pytest.mark.parametrize("n", range(1000))
def test_it(n):
    pathlib.Path("nightly-on-" + os.environ["ACCELCI_DEVICES"]).touch()
    time.sleep(0 if os.path.exists("hurry") else 0.2)
"""
# It passes only while its run holds both slots. Among equals it would get one.
URGENT = """
import glob, os, pathlib, time, pytest
@pytest.mark.parametrize("n", range(30))
def test_it(n):
    pathlib.Path("urgent-on-" + os.environ["ACCELCI_DEVICES"]).touch()
    while len(glob.glob("urgent-on-*")) < 2:
        time.sleep(0.02)
    time.sleep(0.2)
"""


def starts_by_slot(run):
    starts = {0: [], 1: []}
    for test in run.tests().values():
        [attempt] = test["attempts"]
        [slot] = attempt["devices"]
        starts[slot].append(attempt["started"])
    return starts


@pytest.mark.slow
@pytest.mark.extended
def test_it_yields_every_slot_between_tests_and_still_finishes(project):
    for name, source in (("nightly", NIGHTLY), ("urgent", URGENT)):
        project.write(f"test_{name}.py", source)
        project.workflow({name: {"kind": "pytest", "paths": f"test_{name}.py", "timeout": "20s"}}, file=f"{name}.yaml")
    low = project.start("run", "nightly.yaml", "--low-priority", "--out", "low")
    wait_until(lambda: len(list(project.root.glob("nightly-on-*"))) == 2)
    urgent = project.accelci("run", "urgent.yaml", "--fail-fast", "--out", "urgent").expect(0)
    project.write("hurry", "")
    nightly = project.finish(low).expect(0)

    assert list(nightly.outcomes().values()) == ["passed"] * 1000
    theirs, ours = starts_by_slot(urgent), starts_by_slot(nightly)
    for slot, starts in ours.items():
        assert [start for start in starts if min(theirs[slot]) <= start <= max(theirs[slot])] == []
    assert max(map(max, ours.values())) > max(map(max, theirs.values()))
