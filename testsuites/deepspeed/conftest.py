import pytest

from common.ranks import OnRanks, Ranks, widths


@pytest.fixture(scope="session", params=widths(1, 2, 4))
def ranks(request):
    started = Ranks(request.param, OnRanks("training").join_group)
    yield started
    started.close()
