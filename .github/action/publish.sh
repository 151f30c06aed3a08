#!/usr/bin/env bash
# Publishes this job's run, or else the one that the workflow run INPUT_RUN made for a fork.
set -euo pipefail

options=("--comment=$INPUT_COMMENT")
if [[ $INPUT_CELL_STATUSES != auto ]]; then options+=("--cell-statuses=$INPUT_CELL_STATUSES"); fi
if [[ $INPUT_ISSUE != true ]]; then options+=(--no-issue); fi
missing=(accelci publish "--missing=$INPUT_NAME" "${options[@]}")
if [[ $INPUT_CHECKS == true ]]; then options+=(--checks); fi
if [[ -n $INPUT_REPORT_URL ]]; then options+=("--report-url=$INPUT_REPORT_URL"); fi

if [[ $INPUT_COMMAND != publish ]]; then
  if [[ -f $INPUT_OUT/events.jsonl ]]; then exec accelci publish "$INPUT_OUT" "${options[@]}"; fi
  if [[ $INPUT_COMMAND == merge ]]; then exec "${missing[@]}"; fi
  exit 0
fi

# Under this event accelci reads the run as data, and asks GitHub what really ran, and for which commit.
if [[ $GITHUB_EVENT_NAME != workflow_run ]]; then
  export GITHUB_EVENT_NAME=workflow_run GITHUB_EVENT_PATH=$INPUT_SCRATCH/workflow_run.json
  printf '{"workflow_run": {"id": %d}}' "$INPUT_RUN" > "$GITHUB_EVENT_PATH"
fi
if [[ $INPUT_ARRIVED != true ]]; then exec "${missing[@]}"; fi
status=0
accelci publish "$INPUT_OUT" "--workflow=$INPUT_WORKFLOW" "${options[@]}" || status=$?
# 2 is an unusable run. After any other failure, what GitHub did take is true, and stays.
if ((status == 2)); then "${missing[@]}"; fi
exit "$status"
