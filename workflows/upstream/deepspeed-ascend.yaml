# DeepSpeed's unit tests on Ascend. Copy this file to the top of a DeepSpeed checkout, as accelci.yaml.
# It has never run on a real card: see docs/migrating.md in accelci.
name: deepspeed
runners:
  ascend:
    backend: docker
    vendor: ascend
    image: accelci-ascend:8.3.rc1 # built from accelci's runners/images/ascend.Dockerfile
    pull: never
    shm_size: 20g
suites:
  unit:
    preset: deepspeed
    root: tests
    # What Ascend's nightly job selects.
    paths:
      - unit/v1/accelerator
      - unit/autotuning
      - unit/model_parallelism
      - unit/monitor
      - unit/utils
      - unit/runtime/test_autocast.py
      - unit/runtime/test_data.py
      - unit/runtime/test_ds_config_model.py
      - unit/runtime/pipe/test_pipe_schedule.py
      - unit/runtime/zero/test_zero_config.py
      - unit/runtime/zero/test_zero_dynamic_class.py
      - unit/runtime/zero/test_zero_tiled.py
      - unit/runtime/zero/test_zeropp.py
    requirements: [requirements/requirements.txt]
    setup: |
      apt-get update
      apt-get install -y g++ git
      python3 -m pip install 'pytest<8.4' 'numpy<2' accelerate comet_ml tensorboard transformers wandb
    # tests/conftest.py imports the checkout itself, so nothing is installed. This writes its version file.
    build: cd "$ACCELCI_SOURCE" && python3 setup.py egg_info
    timeout: 10m
