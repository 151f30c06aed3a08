# Publishes for forks and Dependabot, whose own jobs cannot write. Their artifact is only read, never run.
name: accelci publish

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [accelci]
    types: [completed]

permissions: {}

jobs:
  publish:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && (github.event.workflow_run.head_repository.full_name != github.repository
      || github.event.workflow_run.actor.login == 'dependabot[bot]')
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
          name: accelci-run-${{ github.event.workflow_run.run_attempt }}
          run-id: ${{ github.event.workflow_run.id }}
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
          REPORT: ${{ steps.report.outputs.artifact-url || format('{0}/{1}/actions/runs/{2}', github.server_url, github.repository, github.event.workflow_run.id) }}
        run: |
          if [[ $ARRIVED == true ]]; then
            status=0
            accelci publish "$RUNNER_TEMP/untrusted-run" --report-url "$REPORT" || status=$?
            # 2 is an unusable run. After any other failure, what GitHub did take is true, and stays.
            if ((status != 2)); then exit "$status"; fi
          fi
          accelci publish "--missing=$NAME"
          exit 1
