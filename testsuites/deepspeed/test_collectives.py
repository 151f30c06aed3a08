"""Rank r gives 100 * r + i at position i, so that every result tells where its parts came from."""

import pytest
import torch
from deepspeed import comm

from common.torch_device import claim_device

LENGTH = 8


def given_by(rank):
    return [100 * rank + i for i in range(LENGTH)]


def contribution(dtype=torch.float32):
    return torch.tensor(given_by(comm.get_rank()), dtype=dtype, device=claim_device())


def all_reduce(dtype, operation):
    tensor = contribution(getattr(torch, dtype))
    comm.all_reduce(tensor, getattr(comm.ReduceOp, operation))
    return tensor.tolist()


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_all_reduce(ranks, dtype):
    columns = list(zip(*map(given_by, range(ranks.width))))
    assert ranks.call(all_reduce, dtype, "SUM") == [list(map(sum, columns))] * ranks.width
    assert ranks.call(all_reduce, dtype, "MAX") == [list(map(max, columns))] * ranks.width


def broadcast(source):
    tensor = contribution()
    comm.broadcast(tensor, source)
    return tensor.tolist()


def test_broadcast(ranks):
    for source in range(ranks.width):
        assert ranks.call(broadcast, source) == [given_by(source)] * ranks.width


def all_gather():
    tensor = contribution()
    gathered = tensor.new_zeros(LENGTH * comm.get_world_size())
    comm.all_gather_into_tensor(gathered, tensor)
    return gathered.view(-1, LENGTH).tolist()


def test_all_gather(ranks):
    assert ranks.call(all_gather) == [list(map(given_by, range(ranks.width)))] * ranks.width


def reduce_scatter():
    tensor = contribution()
    share = tensor.new_zeros(LENGTH // comm.get_world_size())
    comm.reduce_scatter_tensor(share, tensor)
    return share.tolist()


def test_reduce_scatter(ranks):
    sums = [sum(column) for column in zip(*map(given_by, range(ranks.width)))]
    share = LENGTH // ranks.width
    assert ranks.call(reduce_scatter) == [sums[start : start + share] for start in range(0, LENGTH, share)]


def all_to_all():
    tensor = contribution()[: comm.get_world_size()]
    received = torch.zeros_like(tensor)
    comm.all_to_all_single(received, tensor)
    return received.tolist()


def test_all_to_all(ranks):
    everyone = range(ranks.width)
    assert ranks.call(all_to_all) == [[given_by(sender)[receiver] for sender in everyone] for receiver in everyone]
