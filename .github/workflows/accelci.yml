# Plans the jobs, runs them in stages, and merges their results. The check to require is the status accelci/pr.
# Self-hosted runners are used once the repository's variable ACCELCI_SELF_HOSTED is `true`.
name: accelci

on:
  pull_request:
  merge_group:
  push:
    branches: ["main"]
  schedule:
    - cron: "23 18 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: accelci-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      stage1: ${{ steps.plan.outputs.stage1 }}
      stage2: ${{ steps.plan.outputs.stage2 }}
      stage3: ${{ steps.plan.outputs.stage3 }}
      stage4: ${{ steps.plan.outputs.stage4 }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: source
          fetch-depth: 0
          persist-credentials: false
      - name: Check accelci out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - id: plan
        uses: ./accelci # zizmor: ignore[self-repository]
        with:
          command: plan
          working-directory: source
          workflow: ${{ github.event_name == 'schedule' && 'workflows/nightly.yaml' || 'workflows/pr.yaml' }}
          # A fork's job sees no variable, and must not pass for lack of it.
          hosted-only: ${{ vars.ACCELCI_SELF_HOSTED != 'true' && !(github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository) }}
      - name: Record that there is nothing to run
        if: steps.plan.outputs.stage1 == ''
        uses: ./accelci # zizmor: ignore[self-repository]
        with:
          job: '{"name": "no cell"}'
          publish: false
          working-directory: source
          workflow: ${{ github.event_name == 'schedule' && 'workflows/nightly.yaml' || 'workflows/pr.yaml' }}
          # A fork's job sees no variable, and must not pass for lack of it.
          hosted-only: ${{ vars.ACCELCI_SELF_HOSTED != 'true' && !(github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository) }}

  stage1:
    name: ${{ matrix.name || 'stage 1' }}
    needs: [plan]
    if: ${{ !cancelled() && needs.plan.outputs.stage1 != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stage1 || '{"name":["none"]}') }}
    permissions:
      contents: read
      pull-requests: read
      statuses: write
    uses: ./.github/workflows/accelci-job.yml # zizmor: ignore[self-repository]
    with:
      job: ${{ toJSON(matrix) }}

  # A later stage holds the cells that need another runner's. It starts after a failure too, to say what was held up.
  stage2:
    name: ${{ matrix.name || 'stage 2' }}
    needs: [plan, stage1]
    if: ${{ !cancelled() && needs.plan.outputs.stage2 != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stage2 || '{"name":["none"]}') }}
    permissions:
      contents: read
      pull-requests: read
      statuses: write
    uses: ./.github/workflows/accelci-job.yml # zizmor: ignore[self-repository]
    with:
      job: ${{ toJSON(matrix) }}

  stage3:
    name: ${{ matrix.name || 'stage 3' }}
    needs: [plan, stage1, stage2]
    if: ${{ !cancelled() && needs.plan.outputs.stage3 != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stage3 || '{"name":["none"]}') }}
    permissions:
      contents: read
      pull-requests: read
      statuses: write
    uses: ./.github/workflows/accelci-job.yml # zizmor: ignore[self-repository]
    with:
      job: ${{ toJSON(matrix) }}

  stage4:
    name: ${{ matrix.name || 'stage 4' }}
    needs: [plan, stage1, stage2, stage3]
    if: ${{ !cancelled() && needs.plan.outputs.stage4 != '' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stage4 || '{"name":["none"]}') }}
    permissions:
      contents: read
      pull-requests: read
      statuses: write
    uses: ./.github/workflows/accelci-job.yml # zizmor: ignore[self-repository]
    with:
      job: ${{ toJSON(matrix) }}

  # It goes by the results, not by the jobs: a cell whose job was lost, cancelled or skipped is missing, and so red.
  gate:
    needs: [plan, stage1, stage2, stage3, stage4]
    if: always()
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
          command: merge
          name: ${{ github.event_name == 'schedule' && 'nightly' || 'pr' }}
