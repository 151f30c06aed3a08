import contextlib

import pytest

from support.places import EVERY_BACKEND, NEAR_BACKENDS, place_of
from support.project import wait_until


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        everywhere = metafunc.definition.get_closest_marker("everywhere")
        metafunc.parametrize("place", EVERY_BACKEND if everywhere else NEAR_BACKENDS, indirect=True)


@pytest.fixture
def place(request, project):
    """Whatever the test does, nothing may be left when it ends."""
    place = place_of(request.param, project, request)
    before = set(place.leftovers())
    yield place
    if place.remotes:  # they hear of the end a moment later
        with contextlib.suppress(AssertionError):
            wait_until(lambda: set(place.leftovers()) <= before, seconds=10)
    assert set(place.leftovers()) - before == set()
