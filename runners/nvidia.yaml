# A host with NVIDIA GPUs, in Docker. It needs the NVIDIA Container Toolkit, as `docker run --gpus` does.
backend: docker
vendor: nvidia
labels: [self-hosted, linux, nvidia]
image: accelci-nvidia:cuda12.8 # built on the host from images/nvidia.Dockerfile
pull: never
shm_size: 20g
ulimits:
  memlock: {soft: -1, hard: -1} # NCCL pins memory
