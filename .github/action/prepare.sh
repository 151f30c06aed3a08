#!/usr/bin/env bash
# Puts accelci on the PATH, and works out where this job's run goes and how far it is trusted.
set -euo pipefail

refuse() {
  echo "::error::$1"
  exit 2
}
output() { echo "$1=$2" >> "$GITHUB_OUTPUT"; }

[[ $INPUT_COMMAND =~ ^(run|start|plan|merge|publish|install)$ ]] ||
  refuse "'command' must be run, start, plan, merge, publish, admit or install."
[[ $INPUT_INSTALL =~ ^(missing|always)$ ]] || refuse "'install' must be missing or always."

venv=$RUNNER_TEMP/accelci-venv
if [[ ! -x $venv/bin/accelci ]] && { [[ $INPUT_INSTALL == always ]] || ! command -v accelci > /dev/null; }; then
  python3 -I -m venv "$venv" || refuse "accelci is not on the PATH, and installing it needs Python 3.10+ with venv."
  # Jobs with a write token run all of it, so the build backend is pinned too. pip has had two names for that.
  pins=$(python3 -I -c 'import pathlib, sys; print(pathlib.Path(sys.argv[1]).resolve().as_uri())' \
    "$GITHUB_ACTION_PATH/constraints.txt")
  PIP_CONSTRAINT=$pins PIP_BUILD_CONSTRAINT=$pins \
    "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
  if [[ ${RUNNER_ENVIRONMENT:-} == github-hosted ]] && ! python3 -I -c 'import pytest' 2> /dev/null; then
    echo "$venv/bin" >> "$GITHUB_PATH" # its Python has pytest, and the machine's has none
  else
    mkdir "$venv/alone" # the tests' python3 stays the host's
    ln -s "$venv/bin/accelci" "$venv/alone/"
    echo "$venv/alone" >> "$GITHUB_PATH"
  fi
fi

untrusted=false publish=$INPUT_PUBLISH
if [[ -n $INPUT_PULL && $INPUT_HEAD != "$GITHUB_REPOSITORY" ]]; then untrusted=true publish=false; fi
output untrusted "$untrusted"
output publish "$publish"
scratch=$(mktemp -d "$RUNNER_TEMP/accelci.XXXXXX")
output scratch "$scratch"
if [[ $INPUT_COMMAND == publish ]]; then output out "$scratch/untrusted-run"; fi
[[ $INPUT_COMMAND =~ ^(run|merge)$ ]] || exit 0

# Outside the workspace, which the next job wipes: after a failed upload, a re-run finds the results here.
kept=${ACCELCI_STATE:-${XDG_STATE_HOME:-$HOME/.local/state}/accelci}/actions
mkdir -p "$kept"
kept=$(realpath "$kept")
find "$kept" -mindepth 1 -maxdepth 1 -mtime +7 -exec rm -rf {} + || true

name=${INPUT_NAME:-$INPUT_COMMAND}
key=$(printf %s "${name:0:40}" | tr -c 'A-Za-z0-9_' -)-$(printf %s "$name" | sha256sum | cut -c1-8)
job=$kept/$(printf %s "$GITHUB_REPOSITORY" | tr / +)+$GITHUB_RUN_ID+$key
mkdir -p "$job/$GITHUB_RUN_ATTEMPT"
output key "$key-$GITHUB_RUN_ATTEMPT"
attempt=$job/$GITHUB_RUN_ATTEMPT
output attempt "$attempt"
output out "$attempt/$key-$GITHUB_RUN_ATTEMPT"
if [[ -z $INPUT_NAME ]]; then
  output whole true
  output files-name "accelci-run-$GITHUB_RUN_ATTEMPT"
  output files "$attempt/$key-$GITHUB_RUN_ATTEMPT"
else
  output whole false
  output files-name "accelci-job-$key-$GITHUB_RUN_ATTEMPT-files"
  # The wildcard keeps the folder's name in the artifact.
  printf '%s\n' 'files<<END' "$attempt/*/*" "!$attempt/*/"{events.jsonl,results.json} END >> "$GITHUB_OUTPUT"
fi
# Only the attempt just before: one that this host lacks may have run elsewhere, and failed what had passed here.
before=$((GITHUB_RUN_ATTEMPT - 1))
if [[ -f $job/$before/$key-$before/results.json ]]; then output previous "$job/$before/$key-$before"; fi
