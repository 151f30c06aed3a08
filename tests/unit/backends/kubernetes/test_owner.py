"""When the Job that owns a run's pods is renewed."""

from types import SimpleNamespace

from accelci.backends.kubernetes.api import Unreachable
from accelci.backends.kubernetes.owner import _RENEW_SECONDS, OwnerJob


def test_a_renewal_that_fails_is_repeated_as_soon_as_the_cluster_allows():
    troubles, pauses = [Unreachable("silent", 0.5), Unreachable("throttled", 2), None], []

    def call(*request):
        if trouble := troubles.pop(0):
            raise trouble
        return {}

    job = OwnerJob(SimpleNamespace(call=call), {}, None)
    job._closed = SimpleNamespace(wait=lambda seconds: pauses.append(seconds) or not troubles)
    job._renew("accelci-job", 0)
    assert pauses == [_RENEW_SECONDS, 0.5, 2, _RENEW_SECONDS]
