"""For the command `start`: turns the outputs of `plan`, in the file that is named, into the output `stages`.

It fails for a fork that is not admitted, and then gives only jobs for GitHub's machines. So no other job waits for
a runner, and "Re-run failed jobs" plans again.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ADMIT = Path(__file__).parents[2] / "ci/accelci/github/hook/admit.py"


def looks_hosted(job):
    """A self-hosted runner can have such a label too, so there the job asks for the approval again."""
    return job["runs_on"] == job["labels"][:1] and job["labels"][0].startswith("ubuntu-")


def stages_of(planned):
    stages = [json.loads(planned[name])["include"] for name in sorted(planned) if name.startswith("stage")]
    # With no cell to run, one job still records that, or the result would be missing.
    hosted = {"labels": ["ubuntu-latest"], "runs_on": ["ubuntu-latest"]}
    triggers = {"event": planned.get("event"), "event_labels": json.loads(planned.get("event_labels", "[]"))}
    return stages or [[{"name": "no cell", "stage": 1, **hosted, **triggers}]]


def until_approved(stages):
    for jobs in stages:
        if hosted := [job for job in jobs if looks_hosted(job)]:
            yield hosted
        if hosted != jobs:  # later stages may need the others
            return


def main():
    planned = dict(line.split("=", 1) for line in Path(sys.argv[1]).read_text().splitlines())
    if planned.get("ignored") == "true":
        print("This label starts no suite, so nothing runs.")
        return 0
    refused = os.environ["INPUT_UNTRUSTED"] == "true" and subprocess.call([sys.executable, "-I", ADMIT]) != 0
    stages = until_approved(stages_of(planned)) if refused else stages_of(planned)
    hosted_only = {"hosted_only": True} if os.environ["INPUT_HOSTED_ONLY"] == "true" else {}
    matrices = [{"include": [job | hosted_only for job in jobs]} for jobs in stages]
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"stages={json.dumps(matrices, separators=(',', ':'))}", file=outputs)
    return int(refused)


if __name__ == "__main__":
    sys.exit(main())
