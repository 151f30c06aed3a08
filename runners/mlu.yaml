# A host with Cambricon MLU370 cards, in Docker. accelci adds the leased cards' nodes and cnmon.
backend: docker
vendor: mlu
labels: [self-hosted, linux, mlu]
image: accelci-mlu:ctr2.15.0 # built on the host from images/mlu.Dockerfile
pull: never
shm_size: 20g
env:
  # Without it, a test that makes several communication groups hangs.
  CNCL_MEM_POOL_MULTI_CLIQUE_ENABLE: "1"
