"""checkout, upload-artifact and download-artifact for `act`, which cannot fetch the real ones offline.

They keep the habits that our workflows depend on: an artifact's root, unique names, the characters that fail an
upload, the loss of file modes, and that a download with no token may not see what an earlier attempt has left.
"""

import fnmatch
import glob
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

INPUTS = {
    "checkout": ["path", "ref", "repository", "fetch-depth", "submodules", "persist-credentials"],
    "upload-artifact": ["name", "path", "archive", "include-hidden-files", "overwrite", "retention-days"],
    "download-artifact": ["name", "pattern", "path", "merge-multiple", "run-id", "github-token"],
}


def write_action(name, folder):
    step = {
        "id": "it",
        "shell": "bash",
        "env": {f"WITH_{key.replace('-', '_')}": f"${{{{ inputs.{key} }}}}" for key in INPUTS[name]},
        "run": f"{sys.executable} -IS {__file__} {name}",
    }
    action = {
        "name": name,
        "description": "A stand-in.",
        "inputs": {key: {"description": key, "default": ""} for key in INPUTS[name]},
        "outputs": {"artifact-url": {"description": "Where it is.", "value": "${{ steps.it.outputs.url }}"}},
        "runs": {"using": "composite", "steps": [step]},
    }
    folder.mkdir(parents=True)
    (folder / "action.yml").write_text(json.dumps(action))


def checkout(given):
    target = Path(os.environ["GITHUB_WORKSPACE"], given["path"])
    subprocess.run(["git", "clone", "-q", "--no-checkout", os.environ["ACT_TEST_ORIGIN"], target], check=True)
    commit = given["ref"] or os.environ["GITHUB_SHA"]
    subprocess.run(["git", "-C", target, "checkout", "-q", "--detach", commit], check=True)
    if given["submodules"] == "recursive":
        update = ["submodule", "-q", "update", "--init", "--recursive"]
        subprocess.run(["git", "-C", target, "-c", "protocol.file.allow=always", *update], check=True)


def upload(given):
    """ACT_TEST_LOSE matches the artifacts that never arrive, and ACT_TEST_RESET those whose first upload fails."""
    patterns = given["path"].split()
    matches = {path for pattern in patterns if pattern[0] != "!" for path in glob.glob(pattern)}
    matches -= {path for pattern in patterns if pattern[0] == "!" for path in glob.glob(pattern[1:])}
    files = [file for path in map(Path, matches) for file in (path, *path.rglob("*")) if file.is_file()]
    root = Path(patterns[0].partition("*")[0])
    name = root.name if given["archive"] == "false" else given["name"]
    faults = ["ACT_TEST_LOSE"] if given["overwrite"] == "true" else ["ACT_TEST_LOSE", "ACT_TEST_RESET"]
    if any(fnmatch.fnmatch(name, os.environ.get(fault, "")) for fault in faults):
        sys.exit(f"the upload of {name} failed")
    if any(re.search('[":<>|*?\r\n]', str(file)) for file in files):
        sys.exit("The path for one of the files in artifact is not valid")
    if files:
        stored = Path(os.environ["ACT_TEST_STORE"], os.environ["GITHUB_RUN_ID"], name)
        if given["overwrite"] == "true":
            shutil.rmtree(stored, ignore_errors=True)
        stored.mkdir(parents=True)
        for file in files:
            copy = stored / (file.name if file == root else file.relative_to(root))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
            print(f"url=https://github.invalid/artifacts/{name}", file=outputs)


def download(given):
    store = Path(os.environ["ACT_TEST_STORE"], given["run_id"] or os.environ["GITHUB_RUN_ID"])
    if "." in given["github_token"] and ".actions-" not in given["github_token"]:
        sys.exit("Resource not accessible by integration")
    for stored in [store / given["name"]] if given["name"] else store.glob(given["pattern"]):
        if given["github_token"] or stored.name.split("-")[-2] == os.environ["GITHUB_RUN_ATTEMPT"]:
            below = "" if given["name"] or given["merge_multiple"] == "true" else stored.name
            shutil.copytree(stored, Path(given["path"], below), dirs_exist_ok=True)


if __name__ == "__main__":
    inputs = {name.removeprefix("WITH_"): value for name, value in os.environ.items() if name.startswith("WITH_")}
    {"checkout": checkout, "upload-artifact": upload, "download-artifact": download}[sys.argv[1]](inputs)
