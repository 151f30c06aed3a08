# An Atlas A3 server (8 cards, 16 dies), in Docker. A lease of several dies takes whole pairs.
backend: docker
vendor: ascend
labels: [self-hosted, linux, ascend-a3]
image: accelci-ascend-a3:8.3.rc1 # built on the host from images/ascend.Dockerfile, with CHIP=a3
pull: never
shm_size: 20g
requires:
  model: Ascend910 # what npu-smi calls an A3
