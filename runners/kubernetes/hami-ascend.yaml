# Ascend 910B2 under HAMi. Apply role.yaml first; docs/kubernetes.md explains the keys.
backend: kubernetes
vendor: ascend
image: accelci-ascend:8.3.rc1 # from ../images/ascend.Dockerfile: push it, and name it as your nodes pull it
namespace: accelci
resource: huawei.com/Ascend910B2
scheduler: hami-scheduler
runtime: ascend
shm_size: 16g
