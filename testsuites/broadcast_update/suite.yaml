# Weights broadcast in buckets from one rank to the rest and checked bit for bit, at 2, 4 and 8 ranks.
kind: pytest
timeout: 10m
metrics:
  bandwidth: {better: higher, tolerance: 5%, tests: test_bandwidth} # GB/s, to the slowest rank
