"""The fake executor, with the threads of nodes."""

import math
from collections import Counter
from dataclasses import replace

from accelci.dispatch import messages as m
from accelci.dispatch.messages import ExitReason
from accelci.model import Attempt
from accelci.scheduler.resources import id_of
from support.fake_executor import FakeExecutor, _Exit

_TIMEOUT = 30


class FakeGangs(FakeExecutor):
    """Each attempt in `tests` gives what each node does, by rank.

    A node can "pass", "skip", "fail", "xfail", "xpass" against a strict mark, "lose peer",
    "hang", "lose worker", "lose host" or "sicken card".
    """

    def __init__(self, *args, **options):
        self.cut = set()  # hosts that reach no other
        self._ends_at, self._gangs = {}, {}
        self._attempt_of, self._begun = {}, Counter()
        super().__init__(*args, **options)

    def _execute(self, command):
        if isinstance(command, m.EndTest):
            self._ends_at[command.lease] = self.now + command.seconds
        else:
            super()._execute(command)

    def _run_orders(self, request, devices, running):
        lease, node = request.lease, request.node
        hosts = self._gangs.setdefault(node.gang, {})
        hosts[node.rank] = request.target.host
        ready = m.NodeReady(lease, request.target.host, 1, frozenset({7, 8}))
        yield from self._ask(request, ready, m.MeetNodes, may_take_long=True)
        if self._report_links(request):
            raise _Exit(ExitReason.STOPPED)
        while order := (yield from self._ask(request, m.OrderRequested(lease), m.RunOrder, may_take_long=True)).order:
            yield from self._node_attempt(request, devices, order.tests[0].id, running)

    def _report_links(self, request):
        hosts = self._gangs[request.node.gang]
        own = request.target.host
        down = [rank for rank, host in hosts.items() if host != own and self.cut & {host, own}]
        self._inbox.extend(m.LinkDown(request.lease, rank, "No route to host") for rank in down)
        return down

    def _node_attempt(self, request, devices, test, running):
        lease, node, host, post = request.lease, request.node, request.target.host, self._inbox.append
        if (node.gang, test) not in self._attempt_of:
            self._attempt_of[node.gang, test] = self._begun[test]
            self._begun[test] += 1
        script = self.tests[test]
        does = script[min(self._attempt_of[node.gang, test], len(script) - 1)][node.rank]
        running[test] = began = self.now
        post(m.TestStarted(lease, test))
        ends = began + {"hang": _TIMEOUT, "lose peer": 0.5}.get(does, 1) + self._moment()
        while self.now < min(ends, self._ends_at.get(lease, math.inf)):
            yield from self._wait(request, 0.25)
        outcome = {
            "fail": "failed",
            "lose peer": "failed",
            "xpass": "failed",
            "skip": "skipped",
            "xfail": "skipped",
        }.get(does, "passed")
        attempt = Attempt(outcome=outcome, message=does, host=host, devices=tuple(map(id_of, devices)), started=began)
        attempt = replace(
            attempt, xfail="xfailed" if does == "xfail" else None, details="[XPASS(strict)]" * (does == "xpass")
        )
        if does == "hang" or self.now < ends:
            yield from self._ask(request, m.NodeHung(lease, []), m.StacksTaken, may_take_long=True)
            attempt, does = replace(attempt, outcome="error", message=f"timed out after {_TIMEOUT} s"), "hang"
        self._lose(host, does)
        del running[test]
        attempt = replace(attempt, seconds=self.now - began)
        if does not in ("pass", "skip", "xpass"):
            post(m.NodeFailed(lease, does == "lose peer"))
            self._report_links(request)
        if does == "sicken card":
            self._sicken_card(request, devices, test, attempt)
        post(m.TestFinished(lease, test, attempt))
