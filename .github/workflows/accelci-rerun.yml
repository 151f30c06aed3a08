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
    timeout-minutes: 15
    permissions:
      actions: write
      contents: read
      pull-requests: write
      statuses: read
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
      - env:
          GITHUB_TOKEN: ${{ github.token }}
        run: accelci rerun --from-comment
