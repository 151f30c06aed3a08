"""How a worker ends, with a lease that starts no agent."""

from unittest.mock import MagicMock

import pytest

from accelci.causes import Why
from accelci.dispatch import messages as m
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.executor.worker import WorkerRun
from accelci.dispatch.jobs import RunTests
from accelci.model import Attempt
from accelci.protocol.client import Stopped


@pytest.mark.parametrize(("fault", "outcome"), [(None, "failed"), (Why.HOST_LOST(host="a"), "not_run")])
def test_a_failure_that_waits_for_the_probe_does_not_count_if_its_host_is_lost(fault, outcome):
    name, posted = m.LeaseId("unit", 1), []
    lease, mailbox = MagicMock(**{"start_agent.side_effect": Stopped}), Mailbox(name, posted.append)
    worker = WorkerRun(m.StartWorker(name, kind=MagicMock(), job=RunTests(())), lease, mailbox, MagicMock(), None)
    worker._recorder.held.append(m.TestFinished(name, "t", Attempt(outcome="failed")))
    mailbox.deliver(m.StopLease(name, fault=fault))
    assert worker.run().reason is m.ExitReason.STOPPED
    assert [message.attempt.outcome for message in posted] == [outcome]
