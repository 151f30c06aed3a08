import pytest

from common.ranks import Ranks
from training import join_group


@pytest.fixture(scope="session", params=[pytest.param(n, marks=pytest.mark.devices(n)) for n in (1, 2, 4)])
def ranks(request):
    started = Ranks(request.param, join_group)
    yield started
    started.close()
