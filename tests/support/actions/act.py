"""Runs a project's workflows under `act`, beside the stand-in GitHub, in a network that has nothing but loopback.

It adds what `act` lacks: each job's token has only the job's permissions, and GitHub learns of the run and its jobs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from rig.needs import require
from support.actions import stand_ins
from support.github import token_with
from support.project import REPOSITORY, assert_no_crash

TOOLS = os.pathsep.join([str(REPOSITORY / ".cache/tools/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
ACTION = "owner/accelci@0123456789abcdef0123456789abcdef01234567"


def tool(name):
    found = shutil.which(name, path=TOOLS)
    require(found, f"{name} is not installed")
    return found


def copy_action(into):
    """Without most of the package: the jobs find accelci on the PATH."""
    for name in (".github/action", "ci/accelci/github"):
        shutil.copytree(REPOSITORY / name, into / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPOSITORY / "action.yml", into)
    return into


@dataclass
class WorkflowRun:
    id: int
    event: str
    payload: dict
    attempt: int
    jobs: dict  # the conclusion of each that ran in this attempt
    log: str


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
        self._action = copy_action(self.base / "action")
        self.ask("/_add/folder", folder=str(project.root))
        self.ask("/_add/role", login="keeper", role="write")

    def close(self):
        self._server.communicate()

    def ask(self, path, /, **body):
        url = self._env["GITHUB_API_URL"].removesuffix("/api/v3") + path
        command = [*self._inside, "curl", "-sSf", "--noproxy", "*", url, *(["-d", json.dumps(body)] if body else [])]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def statuses(self, commit):
        state = self.ask("/_state")
        assert state["violations"] == [], state["violations"]
        return {status["context"]: status for status in state["statuses"] if status["sha"] == commit}

    def states(self, commit):
        return {context: status["state"] for context, status in self.statuses(commit).items()}

    def run(self, event, payload, *, file="accelci.yml", **settings):
        pull = payload.get("pull_request", {}).get("head")
        head = {"head": self.project.git("rev-parse", "HEAD"), "head_branch": "main"}
        if pull:
            head = {"head": pull["sha"], "repository": pull["repo"]["full_name"]}
        run_id = self.ask("/_add/run", **head, event=event, path=f".github/workflows/{file}", status="queued")["id"]
        return self._attempt(run_id, event, payload, 1, file=file, **settings)

    def run_again(self, run, *, without=(), **settings):
        """`without` names the jobs that have passed, and are not repeated."""
        return self._attempt(run.id, run.event, run.payload, run.attempt + 1, without=without, **settings)

    def publish(self, run, **settings):
        """Starts the workflow that the end of this one sets off."""
        ended = self.ask("/_state")["runs"][str(run.id)]
        return self._on_main("workflow_run", {"workflow_run": ended}, file="accelci-publish.yml", **settings)

    def comment_rerun(self, file="accelci-publish.yml"):
        comment = self.ask("/_add/comment", number=7, login="keeper", body="/accelci rerun")["id"]
        comment["created_at"] = "2026-01-02T00:00:00Z"
        event = {"action": "created", "issue": {"number": 7, "pull_request": {"url": "-"}}, "comment": comment}
        return self._on_main("issue_comment", event, file=file)

    def _on_main(self, event, payload, **settings):
        branch = self.project.git("branch", "--show-current")
        self.project.git("switch", "-q", "main")
        done = self.run(event, payload, **settings)
        self.project.git("switch", "-q", branch)
        return done

    def _attempt(
        self, run_id, event, payload, attempt, *, file="accelci.yml", without=(), as_written=False, **settings
    ):
        path = self.project.root / ".github/workflows" / file
        from_fork = payload.get("pull_request", {}).get("head", {}).get("repo", {}).get("full_name", "o/r") != "o/r"
        workflow = self._with_tokens(yaml.safe_load(path.read_text()), from_fork)
        self.ask("/_add/attempt", run=run_id, run_attempt=attempt, status="in_progress", conclusion=None)

        def act_on(text):
            (self.base / file).write_text(text)
            return self._act_on(event, payload, file, run_id, attempt, **settings)

        lines = act_on(path.read_text() if as_written else json.dumps(_reduced(workflow, without)))
        # After a called workflow has failed, act stops, where GitHub goes on to the jobs that say `if: always()`.
        gate = workflow["jobs"].get("gate", {})
        if gate.get("if") == "always()" and not any(line.get("jobID") == "gate" for line in lines):
            lines += act_on(json.dumps(_reduced(workflow, workflow["jobs"].keys() - {"gate"})))
        assert_no_crash("\n".join(line["msg"] for line in lines))
        jobs = _jobs_in(lines)
        for name, job in jobs.items():
            self.ask("/_add/job", run=run_id, name=name, **job)
        for stored in self.store.glob(f"{run_id}/*"):
            self.ask("/_add/artifact", run=run_id, name=stored.name, archive="")
        ended = {name: job["conclusion"] for name, job in jobs.items()}
        conclusion = "failure" if "failure" in ended.values() else "success"
        self.ask("/_add/attempt", run=run_id, status="completed", conclusion=conclusion)
        shown = (line for line in lines if line.get("raw_output") or re.search("❌|❗|🏁|🚧|Error", line["msg"]))
        log = "\n".join(f"[{line.get('job', '')}] {line['msg'].rstrip()}" for line in shown)
        print(log)
        return WorkflowRun(run_id, event, payload, attempt, ended, log)

    def _with_tokens(self, workflow, from_fork):
        workflow = json.loads(json.dumps({"on" if key is True else key: value for key, value in workflow.items()}))
        for job in workflow["jobs"].values():
            if "uses" in job:
                called = self._with_tokens(yaml.safe_load((self.project.root / job["uses"]).read_text()), from_fork)
                job["uses"] = "./.git/called.yml"
                (self.project.root / job["uses"]).write_text(json.dumps(called).replace("runner.environment", _WHERE))
                continue
            token = token_with({name: "read" if from_fork else level for name, level in job["permissions"].items()})
            job["steps"] = json.loads(json.dumps(job["steps"]).replace("${{ github.token }}", token))
            for step in job["steps"]:
                if not step.get("uses", "actions/").startswith("actions/"):
                    step["with"] = {"token": token, **step.get("with", {})}
        return workflow

    def _act_on(self, event, payload, file, run_id, attempt, *, variables=(), is_fork=False, **env):
        repository = {"full_name": "o/r", "fork": is_fork}
        (self.base / "event.json").write_text(json.dumps({"repository": repository, **payload}))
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
        pins = set(re.findall(r"actions/([\w-]+)@(\w{40})", (REPOSITORY / "action.yml").read_text()))
        folders = {f"actions/{name}@{pin}": self.base / "stand-ins" / name for name, pin in pins}
        command = [*self._inside, self._act, event, "--json", "-W", self.base / file, "-e", self.base / "event.json"]
        command += ["--action-offline-mode", "--no-cache-server", "--no-skip-checkout", "--container-daemon-socket=-"]
        command += ["-P", "ubuntu-latest=-self-hosted", "-P", "cards=-self-hosted", "-P", "self-hosted=-self-hosted"]
        command += ["-s", f"GITHUB_TOKEN={self._env['GITHUB_TOKEN']}"]
        command += [f"--local-repository={uses}={folder}" for uses, folder in {**folders, ACTION: self._action}.items()]
        command += [f"--env={name}={value}" for name, value in env.items() if not name.startswith("secret_")]
        command += [f"--secret={name[7:]}={value}" for name, value in env.items() if name.startswith("secret_")]
        command += [f"--var={variable}" for variable in variables]
        own = {name: str(self.base / "home") for name in ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")}
        own |= {"ACT_DISABLE_VERSION_CHECK": "1", "DOCKER_HOST": f"unix://{self.base}/no-engine"}
        done = subprocess.run(
            command,
            cwd=self.project.root,
            env=self.project.env | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        return [json.loads(line) if line.startswith("{") else {"msg": line} for line in done.stdout.splitlines()]


_WHERE = "env.RUNNER_ENVIRONMENT"  # act has no `runner.environment`


def _reduced(workflow, without):
    jobs = {
        name: job | {"needs": [needed for needed in job.get("needs", ()) if needed not in without]}
        for name, job in workflow["jobs"].items()
        if name not in without
    }
    return workflow | {"jobs": jobs}


def _jobs_in(lines):
    """By the names that GitHub would give them."""
    matrices = (json.loads(line["msg"]) for line in lines if line["msg"].startswith('{"include":'))
    labels = {job["name"]: job["labels"] for matrix in matrices for job in matrix["include"]}
    jobs = {}
    for line in (line for line in lines if line.get("jobResult") in ("success", "failure")):
        name = planned = line["matrix"].get("name", line["jobID"])
        if called := re.fullmatch(r"(.+?)(?:-\d+)?/accelci job/(\w+)", line["job"].strip()):
            name, planned = f"{called[1]} / {called[2]}", called[2] == "run" and called[1]
        jobs[name] = {"conclusion": line["jobResult"], "labels": labels.get(planned)}
    return jobs
