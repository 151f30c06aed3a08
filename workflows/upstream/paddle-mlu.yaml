# PaddleCustomDevice's MLU tests, in place of backends/mlu/tools/pr_ci_mlu.sh.
# Copy this file to the top of a checkout that has its Paddle submodule, as accelci.yaml.
# It has never run on a real card: see docs/migrating.md in accelci.
name: paddle-mlu
runners:
  mlu:
    backend: docker
    vendor: mlu
    image: accelci-mlu:ctr2.15.0 # built from accelci's runners/images/mlu.Dockerfile
    pull: never
    shm_size: 128g
suites:
  ops:
    preset: paddle
    root: backends/mlu/build
    when: ["**", "!backends/**", "backends/mlu/**"]
    # Install the Paddle that the branch is written for: develop needs a nightly wheel.
    setup: python3 -m pip install paddlepaddle
    refresh: 24h
    # CMake writes PYTHONPATH into each test's command, so the tests import the plugin that was just built.
    build: PYTHONPATH="$PWD/python:$PYTHONPATH" bash ../tools/compile.sh
    widths:
      test_collective_*: 2
      test_dygraph_sharding_*: 2
      test_parallel_dygraph_*: 2
      test_sync_batch_norm_op_mlu: 2
    disable: backends/mlu/tools/disable_ut_mlu
    timeout: 1000
    retries: 3
    retry_cap: 120
