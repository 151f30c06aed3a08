# checkpoint-engine's tests on Ascend. Copy this file to the top of its checkout, as accelci.yaml.
# It has never run on a real card: see docs/migrating.md in accelci.
name: checkpoint-engine
runners:
  ascend:
    backend: docker
    vendor: ascend
    image: accelci-ascend:8.3.rc1 # built from accelci's runners/images/ascend.Dockerfile
    pull: never
    shm_size: 20g
    # checkpoint-engine finds its card by looking for its own process id in npu-smi's output, from card 0 on.
    # So if you set `devices`, leave out none of the first cards.
    pid: host
suites:
  tests:
    preset: checkpoint-engine
    paths: [tests]
    # The dependencies in pyproject.toml, but for torch, which the image has.
    setup: python3 -m pip install fastapi httpx loguru numpy 'pydantic>=2' pyzmq safetensors uvicorn
    timeout: 15m
