"""One rank's part in each collective."""

import torch
from deepspeed import comm

from common.torch_device import claim_device
from contributions import LENGTH, given_by


def contribution(dtype=torch.float32):
    return torch.tensor(given_by(comm.get_rank()), dtype=dtype, device=claim_device())


def all_reduce(dtype, operation):
    tensor = contribution(getattr(torch, dtype))
    comm.all_reduce(tensor, getattr(comm.ReduceOp, operation))
    return tensor.tolist()


def broadcast(source):
    tensor = contribution()
    comm.broadcast(tensor, source)
    return tensor.tolist()


def all_gather():
    tensor = contribution()
    gathered = tensor.new_zeros(LENGTH * comm.get_world_size())
    comm.all_gather_into_tensor(gathered, tensor)
    return gathered.view(-1, LENGTH).tolist()


def reduce_scatter():
    tensor = contribution()
    share = tensor.new_zeros(LENGTH // comm.get_world_size())
    comm.reduce_scatter_tensor(share, tensor)
    return share.tolist()


def all_to_all():
    tensor = contribution()[: comm.get_world_size()]
    received = torch.zeros_like(tensor)
    comm.all_to_all_single(received, tensor)
    return received.tolist()
