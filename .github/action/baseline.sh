#!/usr/bin/env bash
# Finds this workflow's latest finished run for a push to the base branch.
set -euo pipefail

file=${GITHUB_WORKFLOW_REF%@refs/*}
curl --silent --show-error --fail --retry 2 --max-time 20 --get --header @- \
  --header 'X-GitHub-Api-Version: 2022-11-28' \
  --data-urlencode "branch=${INPUT_BRANCH#refs/heads/}" --data 'event=push&status=completed&per_page=10' \
  "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/workflows/${file##*/}/runs" \
  <<< "Authorization: Bearer $GITHUB_TOKEN" |
  python3 -I -c '
import json, sys

for run in json.load(sys.stdin)["workflow_runs"]:
    if run["conclusion"] in ("success", "failure"):
        print("run={id:d}\nattempt={run_attempt:d}".format(**run))
        break
' >> "$GITHUB_OUTPUT"
