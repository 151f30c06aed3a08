import contextlib

import pytest

from support.backends import EVERY_BACKEND, NEAR_BACKENDS, backend_named
from support.project import wait_until


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        everywhere = metafunc.definition.get_closest_marker("everywhere")
        metafunc.parametrize("backend", EVERY_BACKEND if everywhere else NEAR_BACKENDS, indirect=True)


@pytest.fixture
def backend(request, project):
    """Whatever the test does, nothing may be left when it ends."""
    backend = backend_named(request.param, project, request)
    before = set(backend.leftovers())
    yield backend
    if backend.remotes:  # they hear of the end a moment later
        with contextlib.suppress(AssertionError):
            wait_until(lambda: set(backend.leftovers()) <= before, seconds=10)
    assert set(backend.leftovers()) - before == set()
