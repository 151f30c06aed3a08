# PaddleCustomDevice's Ascend tests, in place of backends/npu/tools/pr_ci_npu.sh.
# Copy this file to the top of a checkout that has its Paddle submodule, as accelci.yaml.
# It has never run on a real card: see docs/migrating.md in accelci.
name: paddle-npu
runners:
  ascend:
    backend: docker
    vendor: ascend
    # Built from accelci's runners/images/ascend.Dockerfile, on a base with the CANN that the branch needs.
    # Paddle's own image sets CANN's variables only in ~/.bashrc, which tests do not read.
    image: accelci-ascend:8.3.rc1
    pull: never
    shm_size: 128g
suites:
  ops:
    preset: paddle
    root: backends/npu/build
    when: ["**", "!backends/**", "backends/npu/**"]
    # Install the Paddle that the branch is written for: develop needs a nightly wheel.
    setup: |
      apt-get update
      apt-get install -y cmake g++ git make patchelf
      python3 -m pip install paddlepaddle setuptools wheel
    refresh: 24h
    # CMake writes PYTHONPATH into each test's command, so the tests import the plugin that was just built.
    build: PYTHONPATH="$PWD/python:$PYTHONPATH" bash ../tools/compile.sh
    env: # as in Paddle's own image
      FLAGS_allocator_strategy: naive_best_fit
      FLAGS_use_stride_kernel: "0"
      PADDLE_XCCL_BACKEND: npu
    widths:
      test_collective_*: 2
      test_dygraph_sharding_*: 2
      test_parallel_dygraph_*: 2
    disable:
      # The first generation calls itself 910A, 910B, 910ProB and so on; the second, 910B1 to 910B4.
      - {file: backends/npu/tools/disable_ut_npu, model: "*910*A"}
      - {file: backends/npu/tools/disable_ut_npu, model: "*910*B"}
      - {file: backends/npu/tools/disable_ut_npu_910b, model: "*910B?*"}
    retries: 3
    retry_cap: 120
