# Runs anywhere: no card, no container, no framework.
name: demo
runners:
  cpu: {backend: local, vendor: cpu, devices: 4}
suites:
  smoke: ../testsuites/smoke/suite.yaml
