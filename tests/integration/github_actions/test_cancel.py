import json
import signal
import subprocess

import yaml

from support.project import REPOSITORY, wait_until


def test_a_cancel_of_the_actions_step_reaches_accelci(project, tmp_path):
    """The runner signals the step's own process, and no other."""
    project.workflow({"slow": {"kind": "command", "command": "touch started; sleep 100"}})
    steps = yaml.safe_load((REPOSITORY / "action.yml").read_text())["runs"]["steps"]
    [step] = [step for step in steps if step.get("id") == "accelci"]
    (tmp_path / "step.sh").write_text(step["run"])
    env = project.env | dict.fromkeys(step["env"], "") | {"GITHUB_ACTION_PATH": str(REPOSITORY)}
    env |= {"INPUT_COMMAND": "run", "INPUT_WORKFLOW": "accelci.yaml"}
    env |= {"INPUT_SCRATCH": str(tmp_path), "INPUT_OUT": str(tmp_path / "run")}
    process = subprocess.Popen(["bash", "-e", tmp_path / "step.sh"], cwd=project.root, env=env)
    project.started.append(process)
    wait_until((project.root / "started").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 128 + signal.SIGINT
    assert json.loads((tmp_path / "run/results.json").read_text())["verdict"] == "cancelled"
