"""Each test runs on every node at once, and each node checks what its own ranks hold."""

import os

import pytest
import torch

from common.ranks import Ranks
from test_update import BUCKET, MIXED, apply_updates, update_with_a_failing_receiver
from update import join_group
from weights import expected_digests

pytestmark = pytest.mark.xdist_group("hosts")  # so the ranks meet once
LAYOUT = {**MIXED, "large": (torch.bfloat16, (64, BUCKET + 3))}


def place():
    """The ranks of this node, and the last rank of all."""
    width, node, nodes = (int(os.environ[f"ACCELCI_{name}"]) for name in ("DEVICE_COUNT", "NODE_RANK", "NODE_COUNT"))
    assert nodes > 1, "this suite needs `nodes: 2` or more"
    return range(node * width, (node + 1) * width), nodes * width - 1


@pytest.fixture(scope="session")
def ranks():
    started = Ranks(len(place()[0]), join_group)
    yield started
    started.close()


@pytest.mark.parametrize("sender", ["first", "last"])
def test_weights_reach_the_other_host(ranks, sender):
    own, last = place()
    source = 0 if sender == "first" else last
    held = ranks.call(apply_updates, LAYOUT, [LAYOUT], source)
    assert held == [expected_digests(LAYOUT, 0 if rank == source else 1) for rank in own]


def test_failing_receiver_on_the_other_host_stops_every_rank(ranks):
    own, last = place()
    stopped = (f"ranks [{last}] could not load the update", expected_digests(MIXED, 0)["head"])
    assert ranks.call(update_with_a_failing_receiver, last) == [stopped] * len(own)
