"""A weight update in the manner of checkpoint-engine, which itself runs only on CUDA and Ascend.

The weights are laid end to end as bytes and cross in buckets of one size, so a tensor may span several buckets.
"""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

import torch
import torch.distributed as dist

from common.torch_device import claim_device
from common.vendors import leased_vendor


class UpdateError(Exception):
    """Raised on every rank when any receiver could not load a weight."""


class Entry(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: torch.Size
    size: int


class Piece(NamedTuple):
    entry: Entry
    in_tensor: slice
    in_bucket: slice


def join_group() -> None:
    claim_device()
    dist.init_process_group(leased_vendor().collectives)


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def buckets(entries: list[Entry], capacity: int) -> Iterator[list[Piece]]:
    pieces: list[Piece] = []
    used = 0
    for entry in entries:
        start = 0
        while start < entry.size:
            length = min(entry.size - start, capacity - used)
            pieces.append(Piece(entry, slice(start, start + length), slice(used, used + length)))
            start, used = start + length, used + length
            if used == capacity:
                yield pieces
                pieces, used = [], 0
    if pieces:
        yield pieces


def broadcast_update(
    weights: dict[str, torch.Tensor], load: Callable[[str, torch.Tensor], None], source: int, capacity: int
) -> None:
    """Every rank calls this. The source's `weights` reach `load` on each of the others, as tensors on its card."""
    device = claim_device()
    sending = dist.get_rank() == source
    manifest = [[Entry(name, t.dtype, t.shape, t.numel() * t.element_size()) for name, t in weights.items()]]
    dist.broadcast_object_list(manifest, source)
    bucket = torch.empty(capacity, dtype=torch.uint8, device=device)
    for pieces in buckets(manifest[0], capacity):
        if sending:
            for entry, in_tensor, in_bucket in pieces:
                bucket[in_bucket].copy_(as_bytes(weights[entry.name])[in_tensor])
        dist.broadcast(bucket, source)
        failure = None
        try:
            for entry, in_tensor, in_bucket in [] if sending else pieces:
                if in_tensor.start == 0:
                    arriving = bucket.new_empty(entry.size)
                arriving[in_tensor].copy_(bucket[in_bucket])
                if in_tensor.stop == entry.size:
                    load(entry.name, arriving.view(entry.dtype).view(entry.shape))
        except Exception as error:
            failure = error
        stop_if_any_failed(failure, device)


def stop_if_any_failed(failure: Exception | None, device: torch.device) -> None:
    """A receiver that left on its own would leave the others waiting in the next broadcast."""
    failed = torch.zeros(dist.get_world_size(), dtype=torch.int32, device=device)
    failed[dist.get_rank()] = int(failure is not None)
    dist.all_reduce(failed)
    if ranks := [rank for rank, flag in enumerate(failed.tolist()) if flag]:
        raise UpdateError(f"ranks {ranks} could not load the update") from failure
