import importlib
import os

import torch

from .vendors import leased_vendor


def claim_device() -> torch.device:
    """Makes this rank's card the current one. Fails where torch cannot see it."""
    vendor = leased_vendor()
    if vendor.name == "cpu":
        return torch.device("cpu")
    if vendor.torch_plugin:
        importlib.import_module(vendor.torch_plugin)
    cards = getattr(torch, vendor.torch_device)
    rank = int(os.environ["LOCAL_RANK"])
    if rank >= cards.device_count():
        raise RuntimeError(f"rank {rank} has no card: torch sees {cards.device_count()} {vendor.torch_device} devices")
    cards.set_device(rank)
    return torch.device(vendor.torch_device, rank)
