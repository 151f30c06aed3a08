"""Each expected value comes from a formula, never from repeating the ranks' own arithmetic."""

import pytest

from ring import split


def wrong_ranks(results, expected):
    return [rank for rank, result in enumerate(results) if result != expected]


@pytest.mark.parametrize("length", [3, 100_003], ids=["short", "long"])
def test_all_reduce(on_ranks, width, length):
    results = on_ranks("all_reduce", lambda rank: {"values": [(i + 1) * 2**rank for i in range(length)]})
    assert wrong_ranks(results, [(i + 1) * (2**width - 1) for i in range(length)]) == []


def test_all_gather_keeps_rank_order(on_ranks, width):
    results = on_ranks("all_gather", lambda rank: {"value": chr(ord("a") + rank) * (rank + 1)})
    assert wrong_ranks(results, ["a", "bb", "ccc", "dddd"][:width]) == []


@pytest.mark.parametrize("source", ["first", "last"])
def test_broadcast(on_ranks, width, source):
    root = 0 if source == "first" else width - 1
    weights = list(range(50_000))
    results = on_ranks("broadcast", lambda rank: {"value": weights if rank == root else None, "root": root})
    assert wrong_ranks(results, weights) == []


def test_sharded_matrix_product(on_ranks, width):
    """With A[i][k] = i + k and B[k][j] = k - j, each entry of A x B follows from the sums of k and of its square."""
    n = 101
    rows = split([[i + k for k in range(n)] for i in range(n)], width)
    columns = split([[k - j for k in range(n)] for j in range(n)], width)
    results = on_ranks("matmul", lambda rank: {"rows": rows[rank], "columns": columns[rank]})
    total, squares = n * (n - 1) // 2, (n - 1) * n * (2 * n - 1) // 6
    assert wrong_ranks(results, [[squares + (i - j) * total - n * i * j for j in range(n)] for i in range(n)]) == []
