# Require the status accelci/pr.
name: accelci
on:
  pull_request: {types: [opened, synchronize, reopened, labeled]}
  merge_group:
  push: {branches: ["main"]}
  schedule: [cron: "23 18 * * *"]
  workflow_dispatch:
permissions: {}
concurrency: # A label cancels only the jobs that it starts again: see stage1.
  group: accelci-${{ github.event.action != 'labeled' && github.event.number || github.run_id }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions: &permissions {actions: read, contents: read, pull-requests: read, statuses: write}
    outputs: {stages: "${{ steps.start.outputs.stages }}"}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        id: start
        with:
          command: start
          name: "pr"
          checkout: true
          working-directory: source
          workflow: ${{ github.event_name == 'schedule' && 'workflows/nightly.yaml' || 'workflows/pr.yaml' }}
          hosted-only: ${{ github.event.repository.fork == true && vars.ACCELCI_SELF_HOSTED != 'true' }} # in a copy

  stage1:
    name: ${{ matrix.name }}
    needs: [plan]
    if: ${{ !cancelled() && fromJSON(needs.plan.outputs.stages || '[]')[0] }}
    strategy: {fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages || '[]')[0] }}"}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: &timeout 390 # beyond accelci's own limit, so that it ends the run and reports
    concurrency: &latest {group: "accelci-${{ github.event.number || github.run_id }}-${{ matrix.name }}", cancel-in-progress: true}
    permissions: *permissions
    steps: &steps
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with:
          job: ${{ toJSON(matrix) }}
          checkout: true
          working-directory: source
          workflow: ${{ github.event_name == 'schedule' && 'workflows/nightly.yaml' || 'workflows/pr.yaml' }}
          low-priority: ${{ github.event_name == 'schedule' }}

  stage2: # A later stage has the cells that need another runner's.
    name: ${{ matrix.name }}
    needs: [plan, stage1]
    if: ${{ !cancelled() && !contains(needs.*.result, 'cancelled') && fromJSON(needs.plan.outputs.stages || '[]')[1] }}
    strategy: {fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages || '[]')[1] }}"}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: *timeout
    concurrency: *latest
    permissions: *permissions
    steps: *steps
  stage3:
    name: ${{ matrix.name }}
    needs: [plan, stage1, stage2]
    if: ${{ !cancelled() && !contains(needs.*.result, 'cancelled') && fromJSON(needs.plan.outputs.stages || '[]')[2] }}
    strategy: {fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages || '[]')[2] }}"}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: *timeout
    concurrency: *latest
    permissions: *permissions
    steps: *steps
  stage4:
    name: ${{ matrix.name }}
    needs: [plan, stage1, stage2, stage3]
    if: ${{ !cancelled() && !contains(needs.*.result, 'cancelled') && fromJSON(needs.plan.outputs.stages || '[]')[3] }}
    strategy: {fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages || '[]')[3] }}"}
    runs-on: ${{ matrix.runs_on }}
    timeout-minutes: *timeout
    concurrency: *latest
    permissions: *permissions
    steps: *steps

  gate:
    needs: [plan, stage1, stage2, stage3, stage4]
    if: always() && (github.event.action != 'labeled' || needs.plan.outputs.stages)
    runs-on: ubuntu-latest
    permissions: {actions: read, contents: read, issues: write, pull-requests: write, statuses: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with:
          command: merge
          name: ${{ github.event_name == 'schedule' && 'nightly' || 'pr' }}
          notify: ${{ secrets.ACCELCI_NOTIFY }}
