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
python3 -I "$GITHUB_ACTION_PATH/ci/accelci/github/packing.py" unpack "$earlier"/* ${INPUT_PREVIOUS:+"$INPUT_PREVIOUS"}

# A fork's job sees no variable, and must not leave cells out for lack of it.
if [[ $INPUT_COMMAND == start && $INPUT_UNTRUSTED == true ]]; then INPUT_HOSTED_ONLY=false; fi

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
  start)
    accelci plan "${choice[@]}" -- "$INPUT_WORKFLOW"
    touch "$INPUT_SCRATCH/plan"
    GITHUB_OUTPUT=$INPUT_SCRATCH/plan accelci plan --github-matrix "${choice[@]}" -- "$INPUT_WORKFLOW"
    exec python3 -I "$GITHUB_ACTION_PATH/.github/action/stages.py" "$INPUT_SCRATCH/plan"
    ;;
  plan)
    accelci plan "${choice[@]}" -- "$INPUT_WORKFLOW"
    accelci plan --github-matrix "${choice[@]}" -- "$INPUT_WORKFLOW"
    if grep -qF '"runs_on":{' "$GITHUB_OUTPUT" && ! grep -rqs runs_on .github/workflows; then
      echo "::warning::A runner has a 'group', and these workflows ignore it. In 'runs-on', use the job's 'runs_on'."
    fi
    exit 0
    ;;
  merge)
    require_runs
    exec accelci merge "${results[@]}" "${runs[@]}"
    ;;
esac

if [[ $INPUT_PUBLISH == true && $INPUT_CELL_STATUSES != none ]]; then results+=(--publish); fi
if resumable; then exec accelci rerun "${results[@]}" "$INPUT_PREVIOUS"; fi
if [[ -n $INPUT_RUNNER ]]; then choice+=("--runner=$INPUT_RUNNER"); fi
if [[ -n $INPUT_SHARD ]]; then choice+=("--shard=$INPUT_SHARD"); fi
while IFS= read -r cell; do
  if [[ -n $cell ]]; then choice+=("--cell=$cell"); fi
done <<< "$INPUT_CELLS"
# The host's accelci may be from before triggers. It then refuses a workflow that has any.
if [[ -n $INPUT_EVENT ]] && accelci run --event=push --help &> /dev/null; then
  choice+=("--event=$INPUT_EVENT")
  while IFS= read -r label; do
    if [[ -n $label ]]; then choice+=("--label=$label"); fi
  done <<< "$INPUT_LABELS"
fi
if [[ -n $INPUT_STAGE && $INPUT_STAGE != 1 ]]; then
  require_runs
  # No single shard can stand for a cell that this job needs. The verdict and the summary of the join are not the job's.
  if grep -qF '"event":"cell_sharded"' "$earlier"/*/events.jsonl; then
    earlier=$INPUT_SCRATCH/joined
    env -u GITHUB_ACTIONS accelci merge --out "$earlier/run" "${runs[@]}" > /dev/null || true
  fi
  choice+=(--with "$earlier")
fi
if [[ $INPUT_LOW_PRIORITY == true ]]; then choice+=(--low-priority); fi
exec accelci run "${choice[@]}" "${results[@]}" -- "$INPUT_WORKFLOW"
