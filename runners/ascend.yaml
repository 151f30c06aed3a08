# An Atlas 800T A2 (8 x Ascend 910B), in Docker. accelci adds the leased chips' nodes and the driver's files.
backend: docker
vendor: ascend
labels: [self-hosted, linux, ascend]
image: accelci-ascend:8.3.rc1 # built on the host from images/ascend.Dockerfile
pull: never
shm_size: 20g
