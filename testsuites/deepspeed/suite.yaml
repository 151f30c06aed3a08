# DeepSpeed on the runner's cards: detection, collectives, ZeRO and checkpoints, at 1, 2 and 4 ranks.
preset: deepspeed
timeout: 10m
