import pytest

from common.ranks import Ranks, widths
from training import join_group


@pytest.fixture(scope="session", params=widths(1, 2, 4))
def ranks(request):
    started = Ranks(request.param, join_group)
    yield started
    started.close()
