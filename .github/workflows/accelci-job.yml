# One job of accelci.yml. A fork can write its input, so whatever decides trust is taken from the event.
name: accelci job

on:
  workflow_call:
    inputs:
      job:
        description: An entry of the plan's matrix, as JSON.
        type: string
        required: true

permissions: {}

jobs:
  approval:
    # For a fork's code, unless its label looks like one of GitHub's. So an unapproved job waits for no runner.
    if: >-
      github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository
      && !(startsWith(fromJSON(inputs.job).labels[0], 'ubuntu-') && !fromJSON(inputs.job).labels[1])
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: read
      pull-requests: read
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
          command: admit

  run:
    needs: approval
    if: ${{ !cancelled() && (needs.approval.result == 'success' || needs.approval.result == 'skipped') }}
    runs-on: ${{ fromJSON(inputs.job).labels }}
    timeout-minutes: 390 # beyond accelci's own limit, so that it ends the run and reports
    permissions:
      contents: read
      pull-requests: read
      statuses: write
    steps:
      - name: Check accelci out
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      # The fork chooses the labels, and a self-hosted runner can have any. So the machine itself decides.
      - if: >-
          github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository
          && runner.environment != 'github-hosted'
        uses: ./accelci # zizmor: ignore[self-repository]
        with:
          command: admit
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          path: source
          fetch-depth: 0
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with:
          job: ${{ inputs.job }}
          working-directory: source
          workflow: ${{ github.event_name == 'schedule' && 'workflows/nightly.yaml' || 'workflows/pr.yaml' }}
          # A fork's job sees no variable, and must not pass for lack of it.
          hosted-only: ${{ vars.ACCELCI_SELF_HOSTED != 'true' && !(github.event.pull_request.number > 0 && github.event.pull_request.head.repo.full_name != github.repository) }}
          low-priority: ${{ github.event_name == 'schedule' }}
