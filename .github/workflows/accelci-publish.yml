# Publishes for forks, whose jobs cannot write, and answers `/accelci rerun`. It runs no code of a pull request.
name: accelci publish
on: # zizmor: ignore[dangerous-triggers]
  workflow_run: {workflows: [accelci], types: [completed]}
  issue_comment: {types: [created]}
permissions: {}

jobs:
  publish:
    if: >-
      (github.event.issue.pull_request && startsWith(github.event.comment.body, '/accelci rerun'))
      || (github.event.workflow_run && github.event.workflow_run.head_repository.full_name != github.repository)
    runs-on: ubuntu-latest
    permissions: {actions: write, contents: read, pull-requests: write, statuses: write}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          # Never a fork's: accelci itself runs outside the containers.
          ref: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.event.pull_request.base.sha || github.sha }}
          path: accelci
          persist-credentials: false
      - uses: ./accelci # zizmor: ignore[self-repository]
        with: {command: publish, name: "pr", workflow: workflows/pr.yaml}
