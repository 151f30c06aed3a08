# Weights broadcast from one host to another, and checked bit for bit there. Its runner needs two hosts.
kind: pytest
paths: [two_hosts.py]
nodes: 2
devices: 2
timeout: 10m
