"""Puts Paddle on the leased card, and keeps it there."""

import os

import paddle

from common.vendors import leased_vendor

VENDOR = leased_vendor()


def claim_device():
    # By default Paddle runs an op on the CPU, silently, when the card has no kernel for it.
    paddle.set_flags({"FLAGS_enable_api_kernel_fallback": False})
    card = os.environ.get("LOCAL_RANK", "0")
    paddle.set_device("cpu" if VENDOR.name == "cpu" else f"{VENDOR.paddle_device}:{card}")


def from_device(tensor):
    assert tensor.place.is_cpu_place() == (VENDOR.name == "cpu"), f"on {tensor.place} on a runner of {VENDOR.name}"
    return tensor.numpy()


def join_group():
    rank, width = os.environ["RANK"], int(os.environ["WORLD_SIZE"])
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    endpoints = [f"{host}:{port + 1 + peer}" for peer in range(width)]
    os.environ.update(
        PADDLE_DISTRI_BACKEND=VENDOR.paddle_backend,
        PADDLE_TRAINER_ID=rank,
        PADDLE_TRAINERS_NUM=str(width),
        PADDLE_CURRENT_ENDPOINT=endpoints[int(rank)],
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
        **{f"FLAGS_selected_{VENDOR.paddle_device}s": rank},
    )
    claim_device()
    paddle.distributed.init_parallel_env()


def all_gather(arrays):
    """Each rank gives its own one of `arrays`."""
    gathered = []
    paddle.distributed.all_gather(gathered, paddle.to_tensor(arrays[paddle.distributed.get_rank()]))
    return [from_device(tensor) for tensor in gathered]
