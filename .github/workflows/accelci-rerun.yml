# Answers `/accelci rerun [CELL]` from someone with write access. It runs no code of the pull request.
name: accelci rerun

on: # zizmor: ignore[dangerous-triggers]
  issue_comment:
    types: [created]

permissions: {}

jobs:
  rerun:
    if: github.event.issue.pull_request && startsWith(github.event.comment.body, '/accelci rerun')
    runs-on: ubuntu-latest
    timeout-minutes: 360 # for a fork or Dependabot, it waits for the re-run
    permissions:
      actions: write
      contents: read
      pull-requests: write
      statuses: read
    outputs:
      run: ${{ steps.rerun.outputs.run }}
      attempt: ${{ steps.rerun.outputs.attempt }}
    steps:
      - name: Check accelci out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with:
          command: install
      - id: rerun
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: accelci rerun --from-comment

  # A re-run that a workflow's token has started does not set accelci-publish.yml off.
  publish:
    needs: [rerun]
    if: needs.rerun.outputs.run != ''
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
      pull-requests: write
      statuses: write
    steps:
      - name: Check accelci out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with:
          command: install
      - id: download
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: accelci-run-${{ needs.rerun.outputs.attempt }}
          run-id: ${{ needs.rerun.outputs.run }}
          github-token: ${{ github.token }}
          path: ${{ runner.temp }}/untrusted-run
      # The fork's own page could hold any script, so the statuses link to one that is made here from the data.
      - name: Make the report
        id: page
        if: steps.download.outcome == 'success'
        continue-on-error: true
        timeout-minutes: 5
        run: |
          rm -rf "$RUNNER_TEMP/untrusted-run/index.html"
          accelci report "$RUNNER_TEMP/untrusted-run" > /dev/null
          cp "$RUNNER_TEMP/untrusted-run/index.html" "$RUNNER_TEMP/accelci-report-$GITHUB_RUN_ATTEMPT.html"
      - name: Upload it
        id: report
        if: steps.page.outcome == 'success'
        continue-on-error: true
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          path: ${{ runner.temp }}/accelci-report-${{ github.run_attempt }}.html
          archive: false
      - name: Publish
        env:
          GITHUB_TOKEN: ${{ github.token }}
          ARRIVED: ${{ steps.download.outcome == 'success' }}
          NAME: "pr"
          REPORT: ${{ steps.report.outputs.artifact-url || format('{0}/{1}/actions/runs/{2}', github.server_url, github.repository, needs.rerun.outputs.run) }}
          RUN: ${{ needs.rerun.outputs.run }}
        run: |
          # Under this event accelci reads the run as data, and asks GitHub which commit it belongs to.
          export GITHUB_EVENT_NAME=workflow_run GITHUB_EVENT_PATH=$RUNNER_TEMP/workflow_run.json
          printf '{"workflow_run": {"id": %d}}' "$RUN" > "$GITHUB_EVENT_PATH"
          if [[ $ARRIVED == true ]]; then
            status=0
            accelci publish "$RUNNER_TEMP/untrusted-run" --report-url "$REPORT" || status=$?
            # 2 is an unusable run. After any other failure, what GitHub did take is true, and stays.
            if ((status != 2)); then exit "$status"; fi
          fi
          accelci publish "--missing=$NAME"
          exit 1
