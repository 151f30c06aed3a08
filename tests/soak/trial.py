"""Plays one scenario with the real command, and holds what accelci says against it and against the tests' record."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import docker

from support.backends import in_rig, processes_marked
from support.project import Project

PROMISES = (
    "false greens",
    "false reds",
    "lost results",
    "doubly held cards",
    "leftover processes",
    "leftover containers",
    "crashes, hangs and refusals",
)
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


class Trial:
    """Owns one scenario's project and record. `host` is the folder of the locks and cards that it shares."""

    def __init__(self, scenario, rig, host):
        self.scenario, self.rng, self.rig = scenario, scenario.rng, rig
        self.base = Path(tempfile.mkdtemp(dir=host))
        self.record, self.project = self.base / "record", Project(self.base)
        self.record.mkdir()
        self.counts = Counter()
        self.doubtful = set()  # the steps whose results a kill has touched
        self.project.env |= {"ACCELCI_LOCKS": str(host / "locks"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        runner = {"devices": 2}
        if scenario.in_container:
            in_rig(self.project, rig, "cpu")
            runner["mounts"] = [f"{folder}:{folder}" for folder in (host / "cards", self.record)]
        env = {"CARDS": str(host / "cards"), "RECORD": str(self.record), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.project.workflow({"unit": {"kind": "pytest", "env": env, **scenario.suite}}, runner)
        self.write(scenario.files | {"harness.py": Path(__file__).with_name("harness.py").read_text()})
        self.project.commit()

    def write(self, files):
        for name, text in files.items():
            self.project.write(name, text)

    def folder(self, number):
        return self.base / f"step{number}"

    def processes(self):
        return processes_marked(f"{self.base}/")

    def containers(self):
        listed = self.rig.client.api.containers(all=True) if self.scenario.in_container else []
        return [each for each in listed if any(str(self.base) in mount["Destination"] for mount in each["Mounts"])]

    def strike(self, process):
        """Whether there was such a victim."""
        victim = self.scenario.victim
        with contextlib.suppress(ProcessLookupError, IndexError, FileNotFoundError, docker.errors.APIError):
            if victim == "accelci":
                os.kill(process.pid, self.rng.choice(SIGNALS))
            elif victim == "container":
                self.rig.client.api.kill(self.rng.choice([c for c in self.containers() if c["State"] == "running"]))
            else:
                pid = self.rng.choice([pid for pid, line in self.processes().items() if "agent.pytest.plugin" in line])
                for _ in range(self.rng.randint(1, 2) if victim == "worker" else 0):  # the agent, or its guard
                    pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                    if b"accelci_agent.guard" not in Path(f"/proc/{pid}/cmdline").read_bytes():
                        return False
                os.kill(pid, signal.SIGKILL)
            return True
        return False

    def strike_during(self, process, number):
        """When it struck, or None where the run ended first. The moment follows the journal, and not the load."""
        journal, events = self.folder(number) / "events.jsonl", self.rng.randint(1, 14)
        while process.poll() is None and not (journal.exists() and journal.read_bytes().count(b"\n") >= events):
            time.sleep(0.05)
        time.sleep(self.rng.uniform(0, 0.3))
        while process.poll() is None:
            if self.strike(process):
                return time.time()
            time.sleep(0.1)
        return None

    def play(self):
        """Returns what it counted."""
        for number, step in enumerate(self.scenario.steps):
            self.write(step.edits)
            if step.commit:
                self.project.git("checkout", "-q", "-b", "topic")
                self.project.commit()
            # A shard is no later run, so a test that fails at first does so in each.
            (self.record / "step").write_text(f"{number} {int(number == 0 or self.scenario.story == 'shards')}")
            words = [self.folder(word) if isinstance(word, int) else word for word in step.words]
            process = self.project.start(*words, "--out", self.folder(number))
            struck = self.strike_during(process, number) if number == self.scenario.struck else None
            try:
                output, _ = process.communicate(timeout=300)
            except subprocess.TimeoutExpired:
                self.project.close()
                print(f"{self.scenario}\nstep {number}, {step.words}: it did not end", flush=True)
                return self.counts + Counter(["crashes, hangs and refusals"])
            self.counts.update(["merges" if words[0] == "merge" else "runs"])
            if struck:
                self.counts.update([f"kills of: {self.scenario.victim}"])
            try:
                broken = self.check(
                    number, step, self.project.finished(process.args, process.returncode, output), struck
                )
            except AssertionError as error:
                broken = {"crashes, hangs and refusals": str(error).partition("\n")[0]}
            if broken := {promise: evidence for promise, evidence in broken.items() if evidence}:
                print(f"{self.scenario}\nstep {number}, {step.words}: {broken}\n{output}", flush=True)
                return self.counts + Counter([*broken])
        shutil.rmtree(self.base)
        return self.counts

    def check(self, number, step, run, struck):
        deadline = time.time() + 30
        while (self.processes() or self.containers()) and time.time() < deadline:
            time.sleep(0.2)
        broken = {"leftover processes": self.processes(), "leftover containers": self.containers()}
        assert run.status != 2, "it refused the command"
        if not (run.folder / "results.json").exists():
            assert struck, "it left no results"
            assert self.project.accelci("report", run.folder).status == 0, "its results cannot be rebuilt"
        if struck or (step.words[0] == "merge" and self.doubtful.intersection(step.words)):
            self.doubtful.add(number)
        green = run.status == 0 or run.results["verdict"] == "passed"
        self.counts.update(["green" if green else "not green"])
        return broken | {
            "false greens": self.unearned(number, step, run, green),
            "false reds": step.green and not green and number not in self.doubtful and run.results["verdict"],
            "lost results": self.lost(number, run, struck),
            "doubly held cards": (self.record / "doubly-held").exists(),
        }

    def passed_in(self, steps):
        return {path.name.split(".")[1] for step in steps for path in self.record.glob(f"{step}.*.passed")}

    def unearned(self, number, step, run, green):
        said = {
            name.removeprefix("test_") for name, outcome in run.outcomes().items() if outcome in ("passed", "flaky")
        }
        if unfounded := said - self.passed_in(range(number + 1)):
            return f"{unfounded} never passed"
        if green and (missing := set(step.owed) - self.passed_in(step.sources)):
            return f"it is green, and {missing} did not pass"
        # A kill can take a flaky test's failure with it, before anyone has seen it.
        unseen = number in self.doubtful and "flaky" in (self.scenario.tests[name] for name in step.owed)
        return green and step.green is False and not unseen and "it is green, and the scenario is not"

    def lost(self, number, run, struck):
        """A stop may cut off a test that has just ended, and so may the end of accelci."""
        if "--fail-fast" in self.scenario.options:
            return []
        until = struck - 1 if struck and self.scenario.victim == "accelci" else time.time()
        ended = {path.name.split(".")[1] for path in self.record.glob(f"{number}.*") if path.stat().st_mtime < until}
        tests = {name.rpartition("::test_")[2]: test for name, test in run.tests().items()}
        kept = {name for name, test in tests.items() if any(each["outcome"] != "not_run" for each in test["attempts"])}
        return ended - kept
