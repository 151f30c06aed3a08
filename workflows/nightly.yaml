# What runs each night, with --low-priority: the frameworks' suites, on the cards whose images have them.
name: nightly
runners:
  cpu: {devices: 4, labels: [ubuntu-latest]}
  ascend: ../runners/ascend.yaml
  mlu: ../runners/mlu.yaml
suites:
  smoke: ../testsuites/smoke/suite.yaml
  deepspeed:
    preset: deepspeed
    root: ../testsuites/deepspeed
    # Not the suite's requirements.txt: its torch would replace the one that the image's torch_npu is built for.
    setup: python3 -m pip install deepspeed==0.19.8 pytest==8.3.5
  broadcast_update: ../testsuites/broadcast_update/suite.yaml
  broadcast_whole_host: ../testsuites/broadcast_update/whole_host.yaml
matrix:
  runner: [ascend]
  include:
    - {suite: smoke, runner: cpu}
    - {suite: smoke, runner: mlu}
