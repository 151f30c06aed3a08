import time

import pytest
import torch
import torch.distributed as dist

from common.ranks import Ranks, widths
from common.torch_device import claim_device
from update import UpdateError, broadcast_update, join_group
from weights import Model, checkpoint, expected_digests

BUCKET = 64 * 1024
# Odd sizes leave the later tensors unaligned in their bucket.
MIXED = {
    "mask": (torch.uint8, (7,)),
    "embedding": (torch.bfloat16, (251, 67)),
    "scale": (torch.float32, ()),
    "attention": (torch.float16, (3, 67, 67)),
    "quantised": (torch.int8, (129, 33)),
    "positions": (torch.int64, (513,)),
    "head": (torch.float32, (67, 131)),
}


@pytest.fixture(scope="session", params=widths(2, 4, 8))
def ranks(request):
    started = Ranks(request.param, join_group)
    yield started
    started.close()


def send(layout, version, load, source=0):
    broadcast_update(checkpoint(layout, version) if dist.get_rank() == source else {}, load, source, BUCKET)


def apply_updates(layout, updates, source=0):
    model = Model(layout)
    for version, part in enumerate(updates, start=1):
        send(part, version, model.load, source)
    return model.digests()


def test_mixed_dtypes(ranks):
    _, *receivers = ranks.call(apply_updates, MIXED, [MIXED])
    assert receivers == [expected_digests(MIXED, 1)] * (ranks.width - 1)


def test_last_rank_as_the_source(ranks):
    *receivers, _ = ranks.call(apply_updates, MIXED, [MIXED], ranks.width - 1)
    assert receivers == [expected_digests(MIXED, 1)] * (ranks.width - 1)


@pytest.mark.parametrize("size", [BUCKET, BUCKET + 4, 5 * BUCKET + 12], ids=["exactly", "just_over", "five_times"])
def test_tensor_that_fills_a_bucket(ranks, size):
    layout = {"large": (torch.float32, (size // 4,)), "after": (torch.float16, (5,))}
    _, *receivers = ranks.call(apply_updates, layout, [layout])
    assert receivers == [expected_digests(layout, 1)] * (ranks.width - 1)


def test_second_update_replaces_only_what_it_holds(ranks):
    part = {name: MIXED[name] for name in ("head", "embedding")}
    _, *receivers = ranks.call(apply_updates, MIXED, [MIXED, part])
    assert receivers == [{**expected_digests(MIXED, 1), **expected_digests(part, 2)}] * (ranks.width - 1)


def seconds_of_an_update(size, rounds):
    """The shortest. Each bucket ends with a result that the host reads, so no work is left on the card."""
    weights = {"large": torch.ones(size, dtype=torch.uint8, device=claim_device())} if dist.get_rank() == 0 else {}
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        broadcast_update(weights, lambda name, tensor: None, 0, size // 4)
        times.append(time.perf_counter() - began)
    return min(times)


def test_bandwidth(ranks, record_property):
    size = 32 << 20
    record_property("bandwidth", size / max(ranks.call(seconds_of_an_update, size, 5)) / 1e9)


def update_with_a_failing_receiver(failing):
    model = Model(MIXED)

    def load(name, tensor):
        if dist.get_rank() == failing and name == "attention":
            raise MemoryError(name)
        model.load(name, tensor)

    try:
        send(MIXED, 1, load)
    except UpdateError as error:
        return str(error), model.digests()["head"]
    return None


def test_failing_receiver_stops_every_rank_and_the_next_update_works(ranks):
    failing = ranks.width - 1
    stopped = (f"ranks [{failing}] could not load the update", expected_digests(MIXED, 0)["head"])
    assert ranks.call(update_with_a_failing_receiver, failing) == [stopped] * ranks.width
    _, *receivers = ranks.call(apply_updates, MIXED, [MIXED])
    assert receivers == [expected_digests(MIXED, 1)] * (ranks.width - 1)
