import shutil
import subprocess
import textwrap
from xml.etree import ElementTree

import pytest

from rig import needs


class CMake:
    """A CMake project at the top of the user's project, configured into `build`."""

    def __init__(self, project):
        self.project = project

    def write(self, body):
        head = "cmake_minimum_required(VERSION 3.22)\nproject(ops NONE)\nenable_testing()\n"
        self.project.write("CMakeLists.txt", head + textwrap.dedent(body))

    def configure(self, body=None):
        if body:
            self.write(body)
        self._run("cmake", "-B", "build").check_returncode()

    def _run(self, *command):
        return subprocess.run(command, cwd=self.project.root, env=self.project.env, capture_output=True)

    def ctest(self, *args):
        """What real CTest makes of each entry: passed, skipped or red."""
        report = self.project.root / "build/real.xml"
        folder = [] if "--preset" in args else ["--test-dir", "build"]
        self._run("ctest", *folder, "--output-junit", report, "-j2", *args)
        cases = ElementTree.parse(report).iter("testcase")
        return {case.get("name"): _colour(case) for case in cases}

    @staticmethod
    def colours(run):
        return {name: got if got in ("passed", "skipped") else "red" for name, got in run.outcomes().items()}


def _colour(case):
    if case.get("status") == "notrun":  # its word for a missing program too
        return "skipped" if case.find("skipped").get("message").startswith("SKIP_") else "red"
    return {"run": "passed", "disabled": "skipped", "fail": "red"}[case.get("status")]


@pytest.fixture
def cmake(project):
    needs.require(shutil.which("ctest") and shutil.which("make"), "needs cmake and make")
    return CMake(project)
