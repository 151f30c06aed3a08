# What each pull request runs: lint, then the smoke suite on CPU slots and on every make of card.
name: pr
runners:
  hosted: ../runners/cpu.yaml # lint has a job of its own, so that the cards do not wait for the CPU tests
  cpu: {devices: 4, labels: [ubuntu-latest]}
  ascend: ../runners/ascend.yaml
  mlu: ../runners/mlu.yaml
suites:
  lint:
    kind: command
    root: ..
    setup: python3 -m pip install --constraint constraints.txt ruff
    command: python3 -m ruff check . && python3 -m ruff format --check .
    devices: 0
  smoke:
    kind: pytest
    root: ../testsuites/smoke
    timeout: 2m
    needs: [lint]
    when: ["**", "!docs/**", "!**.md"]
matrix:
  suite: [smoke]
  runner: [cpu, ascend, mlu]
  include:
    - {suite: lint, runner: hosted}
