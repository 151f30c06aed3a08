# The machine that accelci runs on, with no card and no container. It has one slot for each core.
backend: local
vendor: cpu
labels: [ubuntu-latest]
