# The shipped suites on the real frameworks, on CPU slots: `make frameworks` installs them and runs this.
# To run them on a host with cards, name its runner here instead.
name: frameworks
runners:
  cpu: {backend: local, vendor: cpu, devices: 4}
suites:
  deepspeed: ../testsuites/deepspeed/suite.yaml
  paddle_ops: ../testsuites/paddle_ops/suite.yaml
  broadcast_update: ../testsuites/broadcast_update/suite.yaml
  broadcast_whole_host: ../testsuites/broadcast_update/whole_host.yaml
