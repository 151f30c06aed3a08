"""How a cell and a run end after a failure or a timeout."""

import pytest

from accelci.causes import Why
from accelci.dispatch import jobs
from accelci.dispatch import messages as m
from support.fake_executor import FakeExecutor, cell


def test_a_timeout_does_not_wait_long_for_a_worker_that_will_not_stop():
    run = FakeExecutor({"stuck": ["ignore stop"]}, timeout=30).run()
    assert 30 < run.seconds < 90
    assert (run.result.verdict, run.results()["stuck"].cause) == ("inconclusive", Why.RUN_TIMEOUT(seconds=30))


@pytest.mark.parametrize(
    ("attempts", "options", "fetches"),
    [(["pass"], {}, 0), (["fail", "pass"], {}, 1), (["fail"], {}, 1), (["fail"], {"max_failures": 1}, 1)],
)
def test_failure_artifacts_are_fetched_once_after_any_failed_attempt_and_change_no_verdict(attempts, options, fetches):
    tests = {"t": attempts, "other": ["pass"]}
    run = FakeExecutor(tests, [cell(retries=1, failure_artifacts=("core",))], **options).run()
    assert sum(isinstance(each.job, jobs.FetchArtifacts) for each in run.sent(m.StartWorker)) == fetches
    plain = FakeExecutor(tests, [cell(retries=1)], **options).run()
    assert (run.result.verdict, run.outcomes(), run.cards_held) == (plain.result.verdict, plain.outcomes(), set())
