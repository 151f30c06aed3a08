"""One project under each tool, and what can be seen afterwards."""

import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, field
from xml.etree import ElementTree

_NOT_WRITTEN_BY_TESTS = re.compile(r"^(reports|site|\.git|\.pytest_cache|\.hypothesis)/|__pycache__|^accelci\.yaml$")
_UNIQUE = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}")


@dataclass(frozen=True)
class Case:
    """`readers` turn an output's path into what must be equal. Where xdist differs, plain pytest is the oracle."""

    plugins: str  # as `-p` takes them
    args: str
    files: dict
    readers: dict = field(default_factory=dict)
    status: int = 0  # of plain pytest
    xdist_differs: bool = False
    only_with_xdist: bool = False  # so plain pytest is no oracle
    oldest: bool = False  # the plugin does not work with the newest pytest


@dataclass
class Seen:
    status: int
    outcomes: dict  # from the project's own JUnit report
    files: Counter
    contents: dict
    output: str = field(compare=False, repr=False)


def junit_outcomes(path):
    """pytest-rerunfailures leaves an empty case for each failed attempt, so the last of a name counts."""
    cases = ElementTree.parse(path).iter("testcase")
    words = ("failure", "error", "skipped")
    return {
        f"{case.get('classname')}::{case.get('name')}": next((w for w in words if case.find(w) is not None), "passed")
        for case in cases
    }


def _written(root):
    names = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    return [name for name in names if not _NOT_WRITTEN_BY_TESTS.search(name)]


class Comparison:
    """Owns one case's project, which it makes anew for each tool."""

    def __init__(self, project, case, python):
        self.project, self._case, self._python = project, case, str(python)
        self.variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    def _make(self, *plugins):
        project, case = self.project, self._case
        for entry in project.root.iterdir():
            if entry.name != "site":
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        for name, text in case.files.items():
            project.write(name, text)
        loaded = "".join(f" -p {name}" for name in dict.fromkeys([*case.plugins.split(), *plugins]))
        settings = f"[pytest]\naddopts = --junitxml=junit.xml{loaded} {case.args}\ntestpaths = tests\npythonpath = .\n"
        project.write("pytest.ini", settings + "markers = devices\n" + case.files.get("pytest.ini", ""))

    def _seen(self, status, output):
        root, case = self.project.root, self._case
        files = Counter(_UNIQUE.sub("*", name) for name in _written(root))
        assert "junit.xml" in files, output
        contents = {name: read(root / name) for name, read in case.readers.items()}
        return Seen(status, junit_outcomes(root / "junit.xml"), files, contents, output)

    def _pytest(self, *args):
        command, env = [self._python, "-m", "pytest", *args], self.project.env | self.variables
        done = subprocess.run(command, cwd=self.project.root, env=env, capture_output=True, text=True, timeout=200)
        return self._seen(done.returncode, done.stdout + done.stderr)

    def plain(self):
        self._make()
        return self._pytest()

    def xdist(self):
        self._make("xdist")
        return self._pytest("-n2")

    def accelci(self, *plugins, runner=None, **keys):
        self._make(*plugins)
        suite = {"kind": "pytest", **keys, "env": self.variables | keys.get("env", {})}
        self.project.workflow({"unit": suite}, {"python": self._python} if runner is None else runner)
        run = self.run = self.project.accelci("run", timeout=300)
        seen = self._seen(run.status, run.output)
        # Its own results must say what the project's report says.
        words = {"failed": "failure", "flaky": "passed", "xfailed": "skipped", "xpassed": "passed"}
        ours = Counter(words.get(t["outcome"], t["outcome"]) for t in run.tests().values() if not t["step"])
        failures = Counter("failure" if word == "error" else word for word in seen.outcomes.values())
        assert Counter("failure" if word == "error" else word for word in ours.elements()) == failures, run.output
        return seen

    def oracle(self):
        """What accelci must give."""
        case = self._case
        first = self.xdist() if case.only_with_xdist else self.plain()
        assert first.status == case.status, first.output
        if not case.only_with_xdist:
            second = self.xdist()
            if not case.xdist_differs:
                assert second == first
        return first


def json_of(path):
    return json.loads(path.read_text())
