# One larger update across every card of a host, with each rank in turn as the source.
kind: torchrun
command: whole_host.py
devices: all
timeout: 10m
