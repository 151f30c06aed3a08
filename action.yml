name: accelci
description: Run test suites on self-hosted accelerator machines, and publish what happened.

inputs:
  command:
    description: >-
      `run` runs a workflow, or one `job` of it. `plan` makes those jobs, and `merge` joins their results.
      `admit` fails unless a fork's commit is approved. `install` only puts accelci on the PATH.
    default: run
  working-directory:
    description: The checkout. Selection by change and forks need its whole history.
    default: .
  workflow:
    description: The workflow file, relative to the checkout.
    default: accelci.yaml
  job:
    description: For `run`, an entry of a matrix that `plan` made, as JSON. By default the whole workflow runs.
    default: "{}"
  name:
    description: For `merge`, the workflow's name, under which it reports that no result arrived.
    default: accelci
  changed-since:
    description: Run only what the changes since this ref affect. By default a pull request's base; empty runs all.
    default: ${{ github.base_ref && format('origin/{0}', github.base_ref) || '' }}
  hosted-only:
    description: Leave out the cells that need a self-hosted runner.
    default: "false"
  low-priority:
    description: Yield the cards to other runs.
    default: "false"
  install:
    description: "`missing` uses the host's accelci if it has one; `always` installs the action's own."
    default: missing
  publish:
    description: Post statuses and the comment. Never done for a fork or Dependabot, whose tokens cannot write.
    default: "true"
  checks:
    description: Post check runs too.
    default: "false"
  comment:
    description: When to comment on the pull request. `always`, `failures` or `never`.
    default: always
  report-url:
    description: Where the statuses link to. By default the uploaded HTML report.
    default: ""
  token:
    description: The token for GitHub's API.
    default: ${{ github.token }}

outputs:
  verdict:
    description: "`passed`, `failed`, `inconclusive` or `cancelled`."
    value: ${{ steps.accelci.outputs.verdict }}
  folder:
    description: The run's folder, which stays on the host for a week.
    value: ${{ steps.accelci.outputs.folder }}
  stage1:
    description: From `plan`, the matrix of the jobs that need no other. Empty if there is none.
    value: ${{ steps.accelci.outputs.stage1 }}
  stage2:
    description: The matrix of the jobs that need results of stage 1.
    value: ${{ steps.accelci.outputs.stage2 }}
  stage3:
    description: The matrix of the jobs that need results of stage 2.
    value: ${{ steps.accelci.outputs.stage3 }}
  stage4:
    description: The matrix of the jobs that need results of stage 3.
    value: ${{ steps.accelci.outputs.stage4 }}

runs:
  using: composite
  steps:
    - name: Check the approval
      if: inputs.command == 'admit'
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
      run: python3 -I "$GITHUB_ACTION_PATH/runners/hooks/admit.py"

    - name: Prepare
      id: prepare
      if: inputs.command != 'admit'
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_INSTALL: ${{ inputs.install }}
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_NAME: ${{ fromJSON(inputs.job).name }}
        INPUT_PULL: ${{ github.event.pull_request.number }}
        INPUT_HEAD: ${{ github.event.pull_request.head.repo.full_name }}
      run: bash "$GITHUB_ACTION_PATH/.github/action/prepare.sh"

    - name: Download the results of earlier jobs
      if: inputs.command == 'merge' || fromJSON(inputs.job).stage > 1
      # What does not arrive is reported as missing.
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: accelci-job-*
        merge-multiple: true
        path: ${{ steps.prepare.outputs.scratch }}/earlier

    - name: Find the base branch's latest run
      id: baseline
      # A push is compared too, so that each baseline hands on which tests are flaky, and since when one has failed.
      if: steps.prepare.outputs.whole == 'true' && (github.base_ref != '' || github.event_name == 'merge_group' || github.event_name == 'push')
      continue-on-error: true
      shell: bash
      env:
        INPUT_BRANCH: ${{ github.base_ref || github.event.merge_group.base_ref || github.ref }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: bash "$GITHUB_ACTION_PATH/.github/action/baseline.sh"

    - name: Download it
      id: fetched
      if: steps.baseline.outputs.run != ''
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: accelci-run-${{ steps.baseline.outputs.attempt }}
        run-id: ${{ steps.baseline.outputs.run }}
        github-token: ${{ inputs.token }}
        path: ${{ steps.prepare.outputs.scratch }}/baseline

    - name: accelci
      id: accelci
      if: contains(fromJSON('["plan", "run", "merge"]'), inputs.command)
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_CHANGED_SINCE: ${{ inputs.changed-since }}
        INPUT_HOSTED_ONLY: ${{ inputs.hosted-only }}
        INPUT_LOW_PRIORITY: ${{ inputs.low-priority }}
        INPUT_STAGE: ${{ fromJSON(inputs.job).stage }}
        INPUT_RUNNER: ${{ fromJSON(inputs.job).runner }}
        INPUT_SHARD: ${{ fromJSON(inputs.job).shard }}
        INPUT_CELLS: ${{ join(fromJSON(inputs.job).cells, fromJSON('"\n"')) }} # zizmor: ignore[obfuscation]
        INPUT_UNTRUSTED: ${{ steps.prepare.outputs.untrusted }}
        INPUT_PUBLISH: ${{ steps.prepare.outputs.publish }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_BASELINE: ${{ steps.fetched.outcome == 'success' }}
        INPUT_PREVIOUS: ${{ steps.prepare.outputs.previous }}
        GITHUB_TOKEN: ${{ steps.prepare.outputs.publish == 'true' && inputs.token || '' }}
      # A cancel signals only this process, so each one execs the next.
      run: exec bash "$GITHUB_ACTION_PATH/.github/action/accelci.sh"

    - name: Upload the results
      id: results
      if: always() && inputs.command == 'run' && steps.prepare.outcome == 'success'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: accelci-job-${{ steps.prepare.outputs.key }}-results
        # The wildcard keeps the folder's name in the artifact.
        path: |
          ${{ steps.prepare.outputs.attempt }}/*/events.jsonl
          ${{ steps.prepare.outputs.attempt }}/*/results.json
        include-hidden-files: true

    - name: Upload the logs and artifacts
      id: files
      if: always() && steps.prepare.outputs.whole == 'false' && inputs.command == 'run'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: accelci-job-${{ steps.prepare.outputs.key }}-files
        path: |
          ${{ steps.prepare.outputs.attempt }}/*/*
          !${{ steps.prepare.outputs.attempt }}/*/events.jsonl
          !${{ steps.prepare.outputs.attempt }}/*/results.json
        include-hidden-files: true

    - name: Upload the run
      id: run
      if: always() && steps.prepare.outputs.whole == 'true'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: accelci-run-${{ github.run_attempt }}
        path: ${{ steps.prepare.outputs.out }}
        include-hidden-files: true

    - name: Note what has arrived
      id: note
      if: always() && steps.prepare.outcome == 'success' && contains(fromJSON('["run", "merge"]'), inputs.command)
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
        INPUT_LOST: ${{ steps.results.outcome != 'success' || (steps.files.outcome != 'success' && steps.run.outcome != 'success') }}
      run: |
        if [[ $INPUT_LOST == false ]]; then touch "$INPUT_OUT.uploaded"; fi
        if [[ -f $INPUT_OUT/index.html ]]; then
          cp "$INPUT_OUT/index.html" "$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html"
          echo "page=$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html" >> "$GITHUB_OUTPUT"
        fi

    - name: Upload the report
      id: report
      if: always() && steps.prepare.outputs.whole == 'true' && steps.note.outputs.page != ''
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        path: ${{ steps.note.outputs.page }}
        # Not zipped, so that a browser shows it.
        archive: false

    - name: Publish
      if: always() && steps.prepare.outputs.whole == 'true' && steps.prepare.outputs.publish == 'true'
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_CHECKS: ${{ inputs.checks }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_REPORT_URL: ${{ inputs.report-url || steps.report.outputs.artifact-url }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        if [[ -f $INPUT_OUT/events.jsonl ]]; then
          options=("--comment=$INPUT_COMMENT")
          if [[ $INPUT_CHECKS == true ]]; then options+=(--checks); fi
          if [[ -n $INPUT_REPORT_URL ]]; then options+=("--report-url=$INPUT_REPORT_URL"); fi
          exec accelci publish "$INPUT_OUT" "${options[@]}"
        elif [[ $INPUT_COMMAND == merge ]]; then
          exec accelci publish "--missing=$INPUT_NAME"
        fi
