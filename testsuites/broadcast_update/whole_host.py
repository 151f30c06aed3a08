"""Run by torchrun: 64 MiB of weights go from each rank in turn to all the others."""

import os
import sys

import torch
import torch.distributed as dist

from update import broadcast_update, join_group
from weights import Model, checkpoint, expected_digests

LAYOUT = {f"layer{index}": (torch.bfloat16, (2048, 2048)) for index in range(8)}
BUCKET = 12 * 1024 * 1024


def main() -> None:
    if int(os.environ["WORLD_SIZE"]) < 2:
        sys.exit("a broadcast needs two ranks or more")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    join_group()
    rank, model = dist.get_rank(), Model(LAYOUT)
    for source in range(dist.get_world_size()):
        version = source + 1
        broadcast_update(checkpoint(LAYOUT, version) if rank == source else {}, model.load, source, BUCKET)
        if rank != source:
            if wrong := dict(model.digests().items() - expected_digests(LAYOUT, version).items()):
                sys.exit(f"rank {rank} holds wrong bits from rank {source} in {', '.join(sorted(wrong))}")
            print(f"rank {rank} holds the weights of rank {source}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
