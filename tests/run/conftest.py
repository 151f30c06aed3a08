import pytest

from support.places import EVERY_BACKEND, place_of


@pytest.fixture(params=EVERY_BACKEND)
def place(request, project):
    """Whatever the test does, nothing may be left when it ends."""
    place = place_of(request.param, project, request)
    before = set(place.leftovers())
    yield place
    assert set(place.leftovers()) - before == set()
