"""A project's history, and `accelci bisect` on it."""

import json
import subprocess
from dataclasses import dataclass

from support.project import assert_no_crash

CHECK = {"kind": "command", "command": "sh check.sh"}
PASSES, FAILS = "true", "echo wrong sum: $$; exit 1"


def history(project, versions, file="check.sh"):
    """One commit for each text of the file."""
    return [project.write(file, text) and project.commit() for text in versions]


@dataclass
class Searched:
    status: int
    answer: dict
    progress: str

    def expect(self, status):
        assert self.status == status, f"{self.progress}\n{json.dumps(self.answer, indent=1)}"
        return self.answer


def bisect(project, *args, env=None):
    process = project.start("bisect", *args, "--json", env=env, stderr=subprocess.PIPE)
    output, progress = process.communicate(timeout=900)
    assert_no_crash(progress)
    return Searched(process.returncode, json.loads(output or "{}"), progress)
