"""Rank r gives 100 * r + i at position i, so that every result tells where its parts came from."""

LENGTH = 8


def given_by(rank):
    return [100 * rank + i for i in range(LENGTH)]
