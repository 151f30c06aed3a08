import pytest

from common.ranks import OnRanks
from contributions import LENGTH, given_by

collectives = OnRanks("collectives")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_all_reduce(ranks, dtype):
    columns = list(zip(*map(given_by, range(ranks.width))))
    assert ranks.call(collectives.all_reduce, dtype, "SUM") == [list(map(sum, columns))] * ranks.width
    assert ranks.call(collectives.all_reduce, dtype, "MAX") == [list(map(max, columns))] * ranks.width


def test_broadcast(ranks):
    for source in range(ranks.width):
        assert ranks.call(collectives.broadcast, source) == [given_by(source)] * ranks.width


def test_all_gather(ranks):
    assert ranks.call(collectives.all_gather) == [list(map(given_by, range(ranks.width)))] * ranks.width


def test_reduce_scatter(ranks):
    sums = [sum(column) for column in zip(*map(given_by, range(ranks.width)))]
    share = LENGTH // ranks.width
    assert ranks.call(collectives.reduce_scatter) == [sums[start : start + share] for start in range(0, LENGTH, share)]


def test_all_to_all(ranks):
    everyone = range(ranks.width)
    assert ranks.call(collectives.all_to_all) == [
        [given_by(sender)[receiver] for sender in everyone] for receiver in everyone
    ]
