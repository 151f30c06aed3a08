"""Copied into each scenario's project. Its tests keep their own record, so that no count rests on accelci's word."""

import contextlib
import fcntl
import os
import subprocess
import time
from pathlib import Path

import pytest

RECORD = Path(os.environ.get("RECORD", ""))
passed_here = set()  # in this process, as pytest-dependency keeps it


def act(name, behaviour, needs=None):
    step, at_first = (RECORD / "step").read_text().split()
    if behaviour == "skips" or (needs and needs not in passed_here):
        pytest.skip("on purpose")
    with cards_held():
        time.sleep(0.15)
    first_step, first_try = at_first == "1", not (RECORD / f"{step}.{name}.failed").exists()
    fails = {"passes": False, "flaky": first_step and first_try, "fails at first": first_step}.get(behaviour, True)
    (RECORD / f"{step}.{name}.{'failed' if fails else 'passed'}").touch()
    if behaviour == "crashes":
        os._exit(1)
    assert not fails
    passed_here.add(name)


@contextlib.contextmanager
def cards_held():
    cards, lease = Path(os.environ["CARDS"]), os.environ["ACCELCI_LEASE"]
    with contextlib.ExitStack() as stack:
        marks = []
        for card in os.environ["ACCELCI_DEVICES"].split(","):
            marks.append(stack.enter_context(open(cards / f"{card}.{lease}", "w")))
            fcntl.flock(marks[-1], fcntl.LOCK_SH)
            for other in set(cards.glob(f"{card}.*")) - {Path(marks[-1].name)}:
                try:
                    with open(other) as mark:
                        fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        other.unlink()
                except BlockingIOError:
                    (RECORD / "doubly-held").touch()
                except FileNotFoundError:
                    pass
        # An orphan that holds the cards too, as hard to find as one can be.
        orphan = ["/bin/sh", "-c", "trap '' TERM; while :; do sleep 1; done", os.environ["ACCELCI_SOURCE"]]
        child = subprocess.Popen(orphan, env={}, start_new_session=True, pass_fds=[mark.fileno() for mark in marks])
        yield
        os.killpg(child.pid, 9)
        child.wait()
