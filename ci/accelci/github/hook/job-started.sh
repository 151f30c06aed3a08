#!/usr/bin/env bash
# For ACTIONS_RUNNER_HOOK_JOB_STARTED. Keep it with admit.py and the file `token`, outside the runner's work folder.
here=$(dirname "${BASH_SOURCE[0]}")
GITHUB_TOKEN=$(cat "$here/token" 2> /dev/null) python3 -I "$here/admit.py" && exit 0

# The runner goes on to a job's `if: always()` steps after a failed hook, so the job's own worker has to end.
sleep 2 # lets the reason reach the job's log
pid=$PPID
while ((pid > 1)); do
  if [[ $(< "/proc/$pid/comm") == Runner.Worker ]]; then
    kill -KILL "$pid"
    break
  fi
  pid=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$pid/status")
done
exit 1
