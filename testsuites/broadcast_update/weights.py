"""Weights made of random bytes, NaNs and denormals included, and a receiver that holds them on its card."""

from __future__ import annotations

import hashlib
import math
import zlib
from typing import Dict, Tuple

import numpy as np
import torch

from common.torch_device import claim_device

Layout = Dict[str, Tuple[torch.dtype, Tuple[int, ...]]]


def content(layout: Layout, name: str, version: int) -> bytes:
    dtype, shape = layout[name]
    size = math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
    return np.random.default_rng([version, zlib.crc32(name.encode())]).bytes(size)


def checkpoint(layout: Layout, version: int) -> dict[str, torch.Tensor]:
    return {
        name: torch.frombuffer(bytearray(content(layout, name, version)), dtype=dtype).view(shape)
        for name, (dtype, shape) in layout.items()
    }


def expected_digests(layout: Layout, version: int) -> dict[str, str]:
    """Of the bytes as they were drawn, which no tensor has held."""
    return {name: hashlib.sha256(content(layout, name, version)).hexdigest() for name in layout}


class Model:
    def __init__(self, layout: Layout) -> None:
        device = claim_device()
        self.weights = {name: tensor.to(device) for name, tensor in checkpoint(layout, version=0).items()}

    def load(self, name: str, tensor: torch.Tensor) -> None:
        weight = self.weights[name]
        assert (tensor.dtype, tensor.shape, tensor.device) == (weight.dtype, weight.shape, weight.device)
        weight.copy_(tensor)

    def digests(self) -> dict[str, str]:
        return {
            name: hashlib.sha256(weight.cpu().view(-1).view(torch.uint8).numpy()).hexdigest()
            for name, weight in self.weights.items()
        }
