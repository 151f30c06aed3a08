"""Reads what `accelci doctor` prints, and gives it hosts to check."""

import json
import re
from dataclasses import asdict
from typing import NamedTuple

import pytest
import yaml

from accelci.vendors import VENDORS
from rig.ascend_driver import AscendDriver
from rig.machine import ScriptedMachine
from support.backends import in_rig
from support.project import REPOSITORY

JOB = {"kind": "command", "command": "true"}
SITE_PACKAGES = next((REPOSITORY / ".venv-frameworks").glob("lib/*/site-packages"), None)
_FINDING = re.compile(r"^  (ok|note|problem) +(.{14}) (.*)(?:\n +-> (.*))?|^(\S+) on .*", re.MULTILINE)


class Finding(NamedTuple):
    runner: str
    state: str
    check: str
    text: str
    remedy: str


def findings(done, **wanted):
    """Those whose fields have these values."""
    said, runner = [], None
    for state, check, text, remedy, heading in _FINDING.findall(done.output):
        runner = heading or runner
        said += [Finding(runner, state, check.strip(), text, remedy)] if state else []
    return [each for each in said if all(getattr(each, name) == value for name, value in wanted.items())]


def states(done):
    """Of each check."""
    return {each.check: {same.state for same in findings(done, check=each.check)} for each in findings(done)}


def with_runners(project, suite=JOB, **runners):
    """Each is the project's runner with these keys."""
    runners = {name: project.runner | keys for name, keys in runners.items()}
    project.write("accelci.yaml", yaml.safe_dump({"runners": runners, "suites": {"job": suite}}, sort_keys=False))


def replayed(reading):
    """The devices, as JSON has them, that today's code makes of an entry of a bundle's `readings.json`."""
    found = VENDORS[reading["vendor"]].discover(ScriptedMachine.replaying(reading))
    return json.loads(json.dumps([*map(asdict, found)]))


@pytest.fixture
def ascend_driver(project, rig):
    """The project's runner has containers with a small torch, on a host with the strict driver."""
    in_rig(project, rig)
    with AscendDriver.loaded(rig) as driver:
        project.runner |= driver.image_keys()
        yield driver
