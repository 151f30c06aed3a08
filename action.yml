name: accelci
description: Run test suites on self-hosted accelerator machines, and publish what happened.

inputs:
  command:
    description: >-
      `run` runs a workflow, or one `job` of it. `start` makes those jobs, and `merge` joins their results.
      `start` fails for a fork that is not approved, and holds its self-hosted jobs back; `plan` only plans.
      `publish` posts a fork's run under `workflow_run`, and answers `/accelci rerun` under `issue_comment`.
      `admit` fails unless a fork's commit is approved. `install` only puts accelci on the PATH.
    default: run
  checkout:
    description: >-
      `true` checks the source out first, and `recursive` also its submodules. On a self-hosted runner, a fork's
      commit must then be approved.
    default: "false"
  working-directory:
    description: The checkout. Selection by change and forks need its whole history.
    default: .
  workflow:
    description: The workflow file, relative to the checkout.
    default: accelci.yaml
  job:
    description: For `run`, an entry of a matrix that `start` or `plan` made, as JSON. By default the whole workflow runs.
    default: "{}"
  name:
    description: For `start`, `merge` and `publish`, the workflow's name, under which they post where there is no run.
    default: accelci
  changed-since:
    description: Run only what the changes since this ref affect. By default a pull request's base; empty runs all.
    default: ${{ github.base_ref && format('origin/{0}', github.base_ref) || '' }}
  against:
    description: The commit that metrics are compared with. `auto` is a pull request's merge base; empty compares none.
    default: auto
  hosted-only:
    description: Leave out the cells that need a self-hosted runner. The overall status is then no pass.
    default: "false"
  low-priority:
    description: Yield the cards to other runs.
    default: "false"
  bisect-minutes:
    description: How long a scheduled job may search for the commits behind its new failures. 0 turns that off.
    default: "20"
  install:
    description: "`missing` uses the host's accelci if it has one; `always` installs the action's own."
    default: missing
  publish:
    description: Post statuses and the comment. Never done for a fork, whose token cannot write.
    default: "true"
  cell-statuses:
    description: Which cells get a status of their own. `auto` spares the rate limit; or `all`, or `none`.
    default: auto
  issue:
    description: Keep an issue open while the scheduled run does not pass.
    default: "true"
  notify:
    description: The addresses for `accelci notify`, from a secret. With none, nothing is sent.
    default: ""
  retention-days:
    description: How long GitHub keeps the run and its report. The results of single jobs stay for a week.
    default: "30"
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
  stages:
    description: From `start`, a JSON list with a matrix for each stage. Empty for a label that starts nothing.
    value: ${{ steps.accelci.outputs.stages }}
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
      if: >-
        inputs.command == 'admit' || (inputs.checkout != 'false' && inputs.command == 'run'
        && github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository)
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        GITHUB_TOKEN: ${{ inputs.token }}
      # A self-hosted runner can have any label, so the machine itself decides.
      run: |
        if [[ $INPUT_COMMAND == admit || ${RUNNER_ENVIRONMENT:-} != github-hosted ]]; then
          python3 -I "$GITHUB_ACTION_PATH/ci/accelci/github/hook/admit.py"
        fi

    - name: Check the source out
      if: inputs.checkout != 'false'
      uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
      with:
        path: ${{ inputs.working-directory }}
        fetch-depth: 0
        submodules: ${{ inputs.checkout == 'recursive' && 'recursive' || 'false' }}
        persist-credentials: false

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

    # Only with a token is a download sure to find what earlier attempts have left. It costs a request for each.
    - name: Download the results of earlier attempts
      id: attempts
      if: (inputs.command == 'merge' || fromJSON(inputs.job).stage > 1) && github.run_attempt > 1
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: accelci-job-*
        merge-multiple: true
        run-id: ${{ github.run_id }}
        github-token: ${{ inputs.token }}
        path: ${{ steps.prepare.outputs.scratch }}/earlier

    - name: Download the results of earlier jobs
      if: (inputs.command == 'merge' || fromJSON(inputs.job).stage > 1) && steps.attempts.outcome != 'success'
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
      if: >-
        (steps.prepare.outputs.whole == 'true' || fromJSON(inputs.job).needs_baseline)
        && (github.base_ref != '' || github.event_name == 'merge_group' || github.event_name == 'push')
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
      if: contains(fromJSON('["start", "plan", "run", "merge"]'), inputs.command)
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_CHANGED_SINCE: ${{ inputs.changed-since }}
        INPUT_HOSTED_ONLY: ${{ fromJSON(inputs.job).hosted_only || inputs.hosted-only }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_LOW_PRIORITY: ${{ inputs.low-priority }}
        INPUT_STAGE: ${{ fromJSON(inputs.job).stage }}
        INPUT_RUNNER: ${{ fromJSON(inputs.job).runner }}
        INPUT_SHARD: ${{ fromJSON(inputs.job).shard }}
        INPUT_CELLS: ${{ join(fromJSON(inputs.job).cells, fromJSON('"\n"')) }} # zizmor: ignore[obfuscation]
        INPUT_EVENT: ${{ fromJSON(inputs.job).event }}
        INPUT_LABELS: ${{ join(fromJSON(inputs.job).event_labels, fromJSON('"\n"')) }} # zizmor: ignore[obfuscation]
        INPUT_CELL_STATUSES: ${{ inputs.cell-statuses }}
        INPUT_UNTRUSTED: ${{ steps.prepare.outputs.untrusted }}
        INPUT_PUBLISH: ${{ steps.prepare.outputs.publish }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_BASELINE: ${{ steps.fetched.outcome == 'success' }}
        INPUT_PREVIOUS: ${{ steps.prepare.outputs.previous }}
        # Where tests run, only to publish or to ask who put a label on.
        GITHUB_TOKEN: >-
          ${{ (inputs.command != 'run' || steps.prepare.outputs.publish == 'true'
          || (!fromJSON(inputs.job).event && github.event.pull_request.labels[0])) && inputs.token || '' }}
      # A cancel signals only this process, so each one execs the next.
      run: exec bash "$GITHUB_ACTION_PATH/.github/action/accelci.sh"

    # Before the upload, so that the culprits travel with the results to the issue and the chat.
    - name: Bisect the new failures
      if: >-
        !cancelled() && github.event_name == 'schedule' && inputs.command == 'run' && inputs.bisect-minutes != '0'
        && steps.accelci.outcome == 'failure'
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_MINUTES: ${{ inputs.bisect-minutes }}
      # 3 is for no culprit, and 124 for the end of the time.
      run: timeout "${INPUT_MINUTES}m" accelci bisect --new-failures --run "$INPUT_OUT" || [[ $? == 3 || $? == 124 ]]

    # The commit may have passed before, with other labels, against another base or as a push.
    - name: Post that the run has started
      if: >-
        steps.prepare.outputs.publish == 'true' && ((inputs.command == 'publish' && github.event.action == 'requested')
        || (steps.accelci.outputs.stages && github.event.pull_request.number > 0
        && github.event.action != 'reopened' && github.run_attempt == 1))
      continue-on-error: true
      shell: bash
      env:
        INPUT_NAME: ${{ inputs.name }}
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec accelci publish "--pending=$INPUT_NAME" "--workflow=$INPUT_WORKFLOW"

    # An upload is not repeated after a reset or a timeout, so each has a second step.
    - name: Upload the results
      id: results
      if: always() && inputs.command == 'run' && steps.prepare.outcome == 'success'
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: accelci-job-${{ steps.prepare.outputs.key }}-results
        path: |
          ${{ steps.prepare.outputs.attempt }}/*/events.jsonl
          ${{ steps.prepare.outputs.attempt }}/*/results.json
        include-hidden-files: true
        retention-days: 7

    - name: Upload the results again
      id: results-again
      if: always() && steps.results.outcome == 'failure'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: accelci-job-${{ steps.prepare.outputs.key }}-results
        path: |
          ${{ steps.prepare.outputs.attempt }}/*/events.jsonl
          ${{ steps.prepare.outputs.attempt }}/*/results.json
        include-hidden-files: true
        retention-days: 7
        overwrite: true

    - name: Pack what an upload would refuse or lose
      if: always() && steps.prepare.outputs.files != ''
      continue-on-error: true
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
      run: python3 -I "$GITHUB_ACTION_PATH/ci/accelci/github/packing.py" pack "$INPUT_OUT"

    - name: Upload the files
      id: files
      if: always() && steps.prepare.outputs.files != ''
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.prepare.outputs.files-name }}
        path: ${{ steps.prepare.outputs.files }}
        include-hidden-files: true
        retention-days: ${{ steps.prepare.outputs.whole == 'true' && inputs.retention-days || 7 }}

    - name: Upload the files again
      id: files-again
      if: always() && steps.files.outcome == 'failure'
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.prepare.outputs.files-name }}
        path: ${{ steps.prepare.outputs.files }}
        include-hidden-files: true
        retention-days: ${{ steps.prepare.outputs.whole == 'true' && inputs.retention-days || 7 }}
        overwrite: true

    - name: Note what has arrived
      id: note
      if: always() && steps.prepare.outputs.files != ''
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
        INPUT_ARRIVED: >-
          ${{ (steps.results.outcome == 'success' || steps.results-again.outcome == 'success')
          && (steps.files.outcome == 'success' || steps.files-again.outcome == 'success') }}
      run: |
        python3 -I "$GITHUB_ACTION_PATH/ci/accelci/github/packing.py" unpack "$INPUT_OUT"
        if [[ $INPUT_ARRIVED == true ]]; then touch "$INPUT_OUT.uploaded"; fi
        if [[ -f $INPUT_OUT/index.html ]]; then
          cp "$INPUT_OUT/index.html" "$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html"
          echo "page=$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html" >> "$GITHUB_OUTPUT"
        fi

    # A re-run that a workflow's token has started raises no event, so for a fork this waits for it.
    - name: Answer the comment
      id: asked
      if: inputs.command == 'publish' && github.event_name == 'issue_comment'
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec accelci rerun --from-comment

    - name: Download the fork's run
      id: fork
      if: >-
        inputs.command == 'publish' && github.event.action != 'requested'
        && (steps.asked.outputs.run || github.event.workflow_run.id)
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: accelci-run-${{ steps.asked.outputs.attempt || github.event.workflow_run.run_attempt }}
        run-id: ${{ steps.asked.outputs.run || github.event.workflow_run.id }}
        github-token: ${{ inputs.token }}
        path: ${{ steps.prepare.outputs.out }}

    # The fork's own page could hold any script, so the statuses link to one that is made here from the data.
    - name: Make its report
      id: page
      if: steps.fork.outcome == 'success'
      continue-on-error: true
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
      run: |
        rm -rf "$INPUT_OUT/index.html"
        timeout 300 accelci report "$INPUT_OUT" > /dev/null
        cp "$INPUT_OUT/index.html" "$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html"
        echo "page=$INPUT_SCRATCH/accelci-report-$GITHUB_RUN_ATTEMPT.html" >> "$GITHUB_OUTPUT"

    - name: Upload the report
      id: report
      if: always() && ((steps.prepare.outputs.whole == 'true' && steps.note.outputs.page) || steps.page.outputs.page)
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        path: ${{ steps.note.outputs.page || steps.page.outputs.page }}
        # Not zipped, so that a browser shows it.
        archive: false
        retention-days: ${{ inputs.retention-days }}

    - name: Publish
      id: publish
      if: >-
        always() && steps.prepare.outputs.publish == 'true'
        && (steps.prepare.outputs.whole == 'true' || steps.fork.outcome == 'success' || steps.fork.outcome == 'failure')
      shell: bash
      env:
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        INPUT_SCRATCH: ${{ steps.prepare.outputs.scratch }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_RUN: ${{ steps.asked.outputs.run || github.event.workflow_run.id }}
        INPUT_ARRIVED: ${{ steps.fork.outcome == 'success' }}
        INPUT_CELL_STATUSES: ${{ inputs.cell-statuses }}
        INPUT_ISSUE: ${{ inputs.issue }}
        INPUT_CHECKS: ${{ inputs.checks }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_REPORT_URL: ${{ inputs.report-url || steps.report.outputs.artifact-url }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: exec bash "$GITHUB_ACTION_PATH/.github/action/publish.sh"

    - name: Notify
      if: always() && inputs.notify != '' && steps.prepare.outputs.whole == 'true' && steps.publish.outputs.outdated != 'true'
      continue-on-error: true
      shell: bash
      env:
        INPUT_OUT: ${{ steps.prepare.outputs.out }}
        ACCELCI_NOTIFY: ${{ inputs.notify }}
      run: exec accelci notify "$INPUT_OUT"
