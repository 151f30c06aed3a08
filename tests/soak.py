"""Kills a test, a worker, a container or accelci at a random moment, again and again, and counts broken promises.

Two runs at a time share four cards. The tests keep their own record of what really happened. Needs the rig.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import docker

from rig.host import Rig
from support.backends import in_rig, processes_marked
from support.project import Project

SUITE = """
import fcntl, glob, os, subprocess, time, pytest
@pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.devices(w)) for n, w in enumerate([1, 1, 2, 1, 2, 1])])
def test_it(n):
    cards, record, lease = os.environ["CARDS"], os.environ["RECORD"], os.environ["ACCELCI_LEASE"]
    marks = []
    for card in os.environ["ACCELCI_DEVICES"].split(","):
        marks.append(open(f"{cards}/{card}.{lease}", "w"))
        fcntl.flock(marks[-1], fcntl.LOCK_SH)
        for other in set(glob.glob(f"{cards}/{card}.*")) - {marks[-1].name}:
            try:
                with open(other) as mark:
                    fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    os.unlink(other)
            except BlockingIOError:
                open(f"{record}/doubly-held", "w").close()
            except FileNotFoundError:
                pass
    # An orphan that holds the cards too, as hard to find as one can be.
    orphan = ["/bin/sh", "-c", "trap '' TERM; while :; do sleep 1; done", os.environ["ACCELCI_SOURCE"]]
    child = subprocess.Popen(orphan, env={}, start_new_session=True, pass_fds=[mark.fileno() for mark in marks])
    time.sleep(0.3)
    os.killpg(child.pid, 9)
    child.wait()
    open(f"{record}/{n}", "w").close()
    assert str(n) != os.environ["BROKEN"]
"""
TESTS = range(6)
PROMISES = ("false greens", "lost results", "doubly held cards", "leftover processes", "leftover containers")
VICTIMS = ("test", "worker", "container", "accelci")


class Trial:
    def __init__(self, seed, rig, shared):
        self.rng, self.rig = random.Random(seed), rig
        self.victim = VICTIMS[seed % len(VICTIMS)]
        self.base = Path(tempfile.mkdtemp(dir=shared))
        self.record, self.project = self.base / "record", Project(self.base)
        self.record.mkdir()
        self.broken = self.rng.choice([None, self.rng.choice(TESTS)])
        self.project.env["ACCELCI_LOCKS"] = str(shared / "locks")
        runner = {"devices": 4}
        if self.victim == "container" or self.rng.random() < 0.5:
            in_rig(self.project, rig, "cpu")
            runner["mounts"] = [f"{folder}:{folder}" for folder in (shared / "cards", self.record)]
        env = {"CARDS": str(shared / "cards"), "RECORD": str(self.record), "BROKEN": str(self.broken)}
        self.project.pytest_suite(SUITE, runner, env=env)

    def processes(self):
        return processes_marked(f"{self.base}/")

    def containers(self):
        listed = self.rig.client.api.containers(all=True)
        return [each for each in listed if any(str(self.base) in mount["Destination"] for mount in each["Mounts"])]

    def strike(self, process):
        """Whether there was such a victim."""
        with contextlib.suppress(ProcessLookupError, IndexError, FileNotFoundError, docker.errors.APIError):
            if self.victim == "accelci":
                os.kill(process.pid, self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            elif self.victim == "container":
                self.rig.client.api.kill(self.rng.choice([c for c in self.containers() if c["State"] == "running"]))
            else:
                pid = self.rng.choice([pid for pid, command in self.processes().items() if "-m pytest" in command])
                for _ in range(self.rng.randint(1, 2) if self.victim == "worker" else 0):  # the agent, or its guard
                    pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                    if b"accelci_agent.guard" not in Path(f"/proc/{pid}/cmdline").read_bytes():
                        return False
                os.kill(pid, signal.SIGKILL)
            return True
        return False

    def run(self):
        """The promises that it broke, or None where the run ended before the kill."""
        process = self.project.start("run")
        time.sleep(self.rng.uniform(0.5, 4))
        while (alive := process.poll() is None) and not self.strike(process):
            time.sleep(0.05)
        struck = time.time()
        run = self.project.finish(process)
        while (self.processes() or self.containers()) and time.time() < struck + 30:
            time.sleep(0.2)
        broken = {"leftover processes": self.processes(), "leftover containers": self.containers()}
        if not (run.folder / "results.json").exists():
            self.project.accelci("report")
        outcomes = run.outcomes() if (run.folder / "results.json").exists() else {}
        ended = {int(path.name): path.stat().st_mtime for path in self.record.glob("[0-9]")}
        earned = set(ended) - {self.broken}
        said_passed = {n for n in TESTS if outcomes.get(f"test_it[{n}]") == "passed"}
        green = run.status == 0 or (outcomes and run.results["verdict"] == "passed")
        broken["false greens"] = said_passed - earned or (green and earned != set(TESTS))
        owed = [n for n, at in ended.items() if self.victim != "accelci" or at < struck - 0.5]
        broken["lost results"] = [n for n in owed if outcomes.get(f"test_it[{n}]", "not_run") == "not_run"]
        broken["doubly held cards"] = (self.record / "doubly-held").exists()
        if failures := {promise: evidence for promise, evidence in broken.items() if evidence}:
            print(f"killed {self.victim}: {failures}\n{run.output}", flush=True)
        return list(failures) if alive or failures else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with Rig.start() as rig, tempfile.TemporaryDirectory(prefix="soak-") as shared:
        Path(shared, "cards").mkdir()

        def until_struck(seed):
            while (broken := Trial(seed, rig, Path(shared)).run()) is None:
                seed += len(VICTIMS) * 1_000_003
            return broken

        with ThreadPoolExecutor(2) as pair:
            seeds = range(options.seed, options.seed + options.runs)
            counts = Counter(promise for broken in pair.map(until_struck, seeds) for promise in broken)
        counts["leftover containers"] += len(rig.containers())
    print(f"{options.runs} runs, a quarter each with a kill of: {', '.join(VICTIMS)}")
    for promise in PROMISES:
        print(f"{promise}: {counts[promise]}")
    return int(any(counts.values()))


if __name__ == "__main__":
    sys.exit(main())
