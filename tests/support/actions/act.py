"""Runs a project's workflows under `act`, beside the stand-in GitHub, in a network that has nothing but loopback."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from rig.needs import require
from support.actions import stand_ins
from support.project import REPOSITORY, assert_no_crash

TOOLS = os.pathsep.join([str(REPOSITORY / ".cache/tools/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])


def tool(name):
    found = shutil.which(name, path=TOOLS)
    require(found, f"{name} is not installed")
    return found


class Act:
    def __init__(self, project):
        self.project, self.base = project, project.root.parent
        self.store = self.base / "artifacts"
        self._act = tool("act")
        for name in ("ip", "curl", "nsenter"):
            tool(name)
        require(subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0, "needs root")
        self._server = subprocess.Popen(
            ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$0" -m support.actions.api', sys.executable],
            cwd=REPOSITORY / "tests",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._env = json.loads(self._server.stdout.readline())
        self._inside = ["nsenter", "-n", "-t", str(self._server.pid)]
        for name in stand_ins.INPUTS:
            stand_ins.write_action(name, self.base / "stand-ins" / name)

    def close(self):
        self._server.communicate()

    def ask(self, path, **body):
        url = self._env["GITHUB_API_URL"].removesuffix("/api/v3") + path
        command = [*self._inside, "curl", "-sSf", "--noproxy", "*", url, *(["-d", json.dumps(body)] if body else [])]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def statuses(self, commit):
        state = self.ask("/_state")
        assert state["violations"] == []
        return {status["context"]: status for status in state["statuses"] if status["sha"] == commit}

    def states(self, commit):
        return {context: status["state"] for context, status in self.statuses(commit).items()}

    def run(self, event, payload, *, file="accelci.yml", without=(), **settings):
        """`without` names the jobs that a re-run does not repeat."""
        workflow = yaml.safe_load((self.project.root / ".github/workflows" / file).read_text())
        done = self._act_on(_reduced(workflow, without), event, payload, file, **settings)
        # After a called workflow has failed, act stops, where GitHub goes on to the jobs that say `if: always()`.
        if "gate" in workflow["jobs"].keys() - without and "/gate" not in done.stdout:
            assert workflow["jobs"]["gate"]["if"] == "always()"
            before = done.stdout
            done = self._act_on(
                _reduced(workflow, workflow["jobs"].keys() - {"gate"}), event, payload, file, **settings
            )
            done.stdout = before + done.stdout
        assert_no_crash(done.stdout)
        done.stdout = "\n".join(line for line in done.stdout.splitlines() if re.search(r" \| |❌|❗|🏁|Error", line))
        return done

    def _act_on(self, workflow, event, payload, file, *, run_id, attempt=1, variables=(), actions=(), **env):
        """`actions` maps further `uses:` to folders."""
        (self.base / file).write_text(json.dumps(workflow))
        (self.base / "event.json").write_text(json.dumps({"repository": {"full_name": "o/r"}, **payload}))
        ref = f"refs/pull/{payload['number']}/merge" if event == "pull_request" else "refs/heads/main"
        env = {
            **{name: value for name, value in self._env.items() if name != "GITHUB_TOKEN"},
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_RUN_ID": run_id,
            "GITHUB_RUN_ATTEMPT": attempt,
            "GITHUB_WORKFLOW_REF": f"o/r/.github/workflows/{file}@{ref}",
            "ACT_TEST_ORIGIN": self.project.root,
            "ACT_TEST_STORE": self.store,
            **env,
        }
        pins = set(re.findall(r"actions/([\w-]+)@(\w{40})", "".join(map(Path.read_text, _files_with_pins()))))
        folders = {f"actions/{name}@{pin}": self.base / "stand-ins" / name for name, pin in pins} | dict(actions)
        command = [*self._inside, self._act, event, "-W", self.base / file, "-e", self.base / "event.json"]
        command += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout", "--container-daemon-socket=-"]
        command += ["-P", "ubuntu-latest=-self-hosted", "-P", "cards=-self-hosted", "-P", "self-hosted=-self-hosted"]
        command += ["-s", f"GITHUB_TOKEN={self._env['GITHUB_TOKEN']}"]
        command += [f"--local-repository={uses}={folder}" for uses, folder in folders.items()]
        command += [f"--env={name}={value}" for name, value in env.items()]
        command += [f"--var={variable}" for variable in variables]
        own = {name: str(self.base / "home") for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
        own |= {"ACT_DISABLE_VERSION_CHECK": "1", "DOCKER_HOST": f"unix://{self.base}/no-engine"}
        return subprocess.run(
            command,
            cwd=self.project.root,
            env=self.project.env | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )


def _reduced(workflow, without):
    jobs = {
        name: job | {"needs": [needed for needed in job.get("needs", ()) if needed not in without]}
        for name, job in workflow["jobs"].items()
        if name not in without
    }
    return {"on" if key is True else key: value for key, value in workflow.items()} | {"jobs": jobs}


def _files_with_pins():
    return [REPOSITORY / "action.yml", *(REPOSITORY / ".github/workflows").iterdir()]
