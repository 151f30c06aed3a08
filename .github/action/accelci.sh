#!/usr/bin/env bash
# Becomes accelci. The inputs of a fork's job are the fork's, so each stays one word, and none can be an option.
set -euo pipefail
shopt -s nullglob

earlier=$INPUT_SCRATCH/earlier
results=(--out "$INPUT_OUT")
if [[ $INPUT_BASELINE == true ]]; then results+=(--baseline "$INPUT_SCRATCH/baseline"); fi
# Logs can arrive without their results. They are no run, and must not be read as another tool's.
runs=()
for journal in "$earlier"/*/events.jsonl; do runs+=("${journal%/*}"); done

choice=()
if [[ -n $INPUT_CHANGED_SINCE ]]; then choice+=("--changed-since=$INPUT_CHANGED_SINCE"); fi
if [[ $INPUT_HOSTED_ONLY == true ]]; then choice+=(--hosted-only); fi
if [[ $INPUT_UNTRUSTED == true ]]; then choice+=(--untrusted); fi

require_runs() {
  if ((${#runs[@]} == 0)); then
    echo "::error::No results of earlier jobs have arrived. See why they failed or did not start, then re-run them."
    exit 3
  fi
}

# Whether this host holds the previous attempt of the job, and only the rest of it is owed.
resumable() {
  [[ -n $INPUT_PREVIOUS ]] || return 1
  local renewed=("$earlier"/*-"$GITHUB_RUN_ATTEMPT")
  ((${#renewed[@]} == 0)) || return 1 # what it needs may have been run again
  if [[ $(head -c 64 "$INPUT_PREVIOUS/results.json") == *'"verdict":"passed"'* ]]; then
    [[ ! -e $INPUT_PREVIOUS.uploaded ]] # or else someone has asked for a good job again
  else
    [[ $INPUT_LOW_PRIORITY != true ]] && ! grep -qF '"reason":"needs"' "$INPUT_PREVIOUS/results.json"
  fi
}

case $INPUT_COMMAND in
  plan)
    accelci plan "${choice[@]}" -- "$INPUT_WORKFLOW"
    exec accelci plan --github-matrix "${choice[@]}" -- "$INPUT_WORKFLOW"
    ;;
  merge)
    require_runs
    exec accelci merge "${results[@]}" "${runs[@]}"
    ;;
esac

if [[ $INPUT_PUBLISH == true ]]; then results+=(--publish); fi
if resumable; then exec accelci rerun "${results[@]}" "$INPUT_PREVIOUS"; fi
if [[ -n $INPUT_RUNNER ]]; then choice+=("--runner=$INPUT_RUNNER"); fi
if [[ -n $INPUT_SHARD ]]; then choice+=("--shard=$INPUT_SHARD"); fi
while IFS= read -r cell; do
  if [[ -n $cell ]]; then choice+=("--cell=$cell"); fi
done <<< "$INPUT_CELLS"
if [[ -n $INPUT_STAGE && $INPUT_STAGE != 1 ]]; then
  require_runs
  # No single shard can stand for a cell that this job needs. The verdict and the summary of the join are not the job's.
  if grep -qF '"event":"cell_sharded"' "$earlier"/*/events.jsonl; then
    earlier=$INPUT_SCRATCH/joined
    env -u GITHUB_ACTIONS accelci merge --out "$earlier/run" "${runs[@]}" > /dev/null || true
  fi
  # An upload drops the modes of files, and a built program must still start.
  find "$earlier" -path "$earlier/*/artifacts/*" -type f -exec chmod +x {} +
  choice+=(--with "$earlier")
fi
if [[ $INPUT_LOW_PRIORITY == true ]]; then choice+=(--low-priority); fi
exec accelci run "${choice[@]}" "${results[@]}" -- "$INPUT_WORKFLOW"
