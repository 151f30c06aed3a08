"""The tutorial's commands, as the page has them, on simulated cards."""

import json
import re
import subprocess
import sysconfig

from support.project import REPOSITORY, assert_no_crash

BLOCKS = re.findall(r"```(sh|text)\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.DOTALL)


def test_the_tutorial_works_from_installing_to_the_statuses(project, fake_tools, tmp_path):
    fake_tools.ascend([0, 1])
    own_python = tmp_path / "bin/python3"  # the reader's, which has pytest
    own_python.parent.mkdir()
    own_python.write_text(f'#!/bin/sh\nexec {sysconfig.get_path("scripts")}/python "$@"\n')
    own_python.chmod(0o755)
    identity = {f"GIT_{who}_{what}": "reader" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    # pip then finds the dependencies in this environment, and installs only accelci.
    dependencies = {"PYTHONPATH": sysconfig.get_path("purelib")}
    path = f"{fake_tools.path}:{own_python.parent}:/usr/bin:/bin"
    quicker = {"PIP_COMPILE": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env = project.env | identity | dependencies | quicker | {"PATH": path}
    script = "trap 'echo \"FAILED COMMAND: $BASH_COMMAND: $?\"' ERR\n" + "".join(
        f"{text.replace('~/', f'{tmp_path}/')}echo END OF BLOCK\n" for kind, text in BLOCKS if kind == "sh"
    )
    done = subprocess.run(
        ["bash", "-c", script], cwd=REPOSITORY, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert_no_crash(done.stdout)
    assert re.findall("FAILED COMMAND: (.*)", done.stdout) == ["accelci run tests/test_math.py: 1"], done.stdout

    outputs, output = iter(done.stdout.split("END OF BLOCK\n")), ""
    for kind, text in BLOCKS:
        if kind == "sh":
            output = next(outputs)
        else:
            assert all(re.search(rf"{re.escape(line)}(\s|$)", output) for line in text.splitlines()), output

    [cell] = json.loads((tmp_path / "demo/reports/latest/results.json").read_text())["cells"]
    cards = {test["id"].split("::")[1]: len(test["attempts"][0]["devices"]) for test in cell["tests"]}
    assert (cell["name"], cards) == ("unit/ascend", {"test_add": 1, "test_mul": 1, "test_two_cards": 2})
    assert (tmp_path / "demo/.github/workflows/accelci.yml").is_file()
