# A host with Atlas 300I inference cards (Ascend 310P), in Docker. Each chip of a Duo card is a device.
backend: docker
vendor: ascend
labels: [self-hosted, linux, ascend-310p]
image: accelci-ascend-310p:8.3.rc1 # built on the host from images/ascend.Dockerfile, with CHIP=310p
pull: never
shm_size: 4g
requires:
  model: 310P*
