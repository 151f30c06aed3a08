# Ascend 910B2 chips, shared as vNPUs by the suites that set `memory`. The host needs the Ascend container runtime.
backend: docker
vendor: ascend
labels: [self-hosted, linux, ascend-sliced]
image: accelci-ascend:8.3.rc1 # built on the host from images/ascend.Dockerfile
pull: never
runtime: ascend
shm_size: 4g
requires:
  model: 910B2
