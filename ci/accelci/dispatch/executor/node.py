"""The worker on one node of a gang: an ordinary worker that first meets the others, and ends its test with them."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from accelci.agent.wire import Message
from accelci.dispatch import messages
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.executor.recorder import WorkerRecorder
from accelci.dispatch.executor.worker import WorkerRun
from accelci.dispatch.jobs import RunTests, Step
from accelci.dispatch.options import Terminal
from accelci.dispatch.providers.base import LINK_PORTS, Lease, node_variables
from accelci.dispatch.recording import Recording
from accelci.errors import MachineError
from accelci.hosts.locks import ports_of
from accelci.model import FAILURES, Attempt
from accelci.protocol.client import Stopped
from accelci.suites.base import LeaseContext, Order

# What gloo, NCCL, HCCL, torch's store and plain sockets say once the other side is gone.
_LOST_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|Broken pipe|Connection refused"
    r"|DistNetworkError|DistStoreError|ncclRemoteError|\bEI000[26]\b"
)
_SEARCHED = 4096


class NodeMailbox(Mailbox):
    """Also keeps when the node's test must end."""

    test_ends_at = math.inf  # on the monotonic clock

    def deliver(self, command: messages.LeaseCommand) -> None:
        if isinstance(command, messages.EndTest):
            self.test_ends_at = time.monotonic() + command.seconds
        else:
            super().deliver(command)


class _NodeRecorder(WorkerRecorder):
    """Tells of each result before its cards are examined, since the other nodes must not wait for that."""

    on_result: Callable[[str, Attempt, bytes], None]

    def finished(
        self,
        test: str,
        attempt: Attempt,
        output: bytes = b"",
        *,
        again: bool = False,
        reports: Message | None = None,
        of_ranks: Sequence[bytes] = (),
    ) -> None:
        if not again:
            self.on_result(test, attempt, output)
        super().finished(test, attempt, output, again=again, reports=reports, of_ranks=of_ranks)


class NodeRun(WorkerRun):
    """Owns one node's agent, and its links to the other nodes. The kind's own driver runs the test."""

    _recorder_type = _NodeRecorder
    _recorder: _NodeRecorder
    _mailbox: NodeMailbox

    def __init__(
        self,
        start: messages.StartWorker,
        lease: Lease,
        mailbox: Mailbox,
        recording: Recording,
        terminal: Terminal | None,
    ) -> None:
        assert start.node
        super().__init__(start, lease, mailbox, recording, None)  # the others would not wait for a debugger
        self._node, self._recorder.on_result = start.node, self._on_result
        self._peers: list[tuple[int, str, int]] = []  # the rank, the address and the port of each other node
        self._test: str | None = None
        lease.ports = ports_of(start.node.port_block)
        if terminal:
            self._recorder.notice("warning", f"{start.lease.cell}: --pdb does not stop in a test on several hosts")

    def _run_tests(self, job: RunTests, context: LeaseContext) -> None:
        super()._run_tests(job, self._meet(context))

    def _run_step(self, step: Step[Any], context: LeaseContext) -> None:
        super()._run_step(step, self._meet(context))
        self._mailbox.ask(messages.NodeDone(self._id), messages.AllNodesDone, context.agent)

    def _meet(self, context: LeaseContext) -> LeaseContext:
        """Returns once this node has reached all others."""
        agent, node, lease = context.agent, self._node, self._lease
        try:
            own = agent.listen(lease.target.cell.runner.interface, context.ports, lease.ports[LINK_PORTS])
        except OSError as error:
            self._mailbox.post(messages.LinkDown(self._id, node.rank, str(error)))
            raise Stopped from None
        ready = messages.NodeReady(self._id, own["address"], own["port"], frozenset(own["free"]))
        meeting = self._mailbox.ask(ready, messages.MeetNodes, agent)
        self._peers = [(rank, *place) for rank, place in enumerate(meeting.places) if rank != node.rank]
        if self._report_links(agent.reach(self._peers, first=True)):
            raise Stopped
        agent.is_time_up, agent.on_stacks = self._is_time_up, self._on_stacks
        addresses = [address for address, _ in meeting.places]
        env = {**context.env, **node_variables(addresses, node.rank)}
        env |= {"MASTER_ADDR": addresses[0], "MASTER_PORT": str(meeting.port), "GLOO_SOCKET_IFNAME": own["interface"]}
        env |= lease.vendor.network_variables(own["interface"], own["address"])
        env |= {
            name: ",".join([env[name], *addresses]) for name in ("no_proxy", "NO_PROXY") if env.get(name, "*") != "*"
        }
        self._recorder.context = replace(context, env=env, node_rank=node.rank, node_count=node.count)
        return self._recorder.context

    def _next_order(self) -> Order | None:
        """It always asks, since the gang must hear from every node. The answer comes once all have asked."""
        agent, lease = self._recorder.context.agent, self._lease
        lease.check_held()
        unfit = (
            agent.survivors or self._recorder.device_error or (lease.devices and lease.health and lease.health.outdated)
        )
        answer = self._mailbox.ask(messages.OrderRequested(self._id, outdated=bool(unfit)), messages.RunOrder, agent)
        self._test = answer.order.tests[0].id if answer.order else None
        if answer.order and answer.announce:
            lease.announce_order()
        if lease.files:
            lease.files.before_order(answer.order)
        return answer.order

    # Ending a test together. Its time is cut short, so each driver takes its stacks and its output as after a hang.

    def _is_time_up(self) -> bool:
        agent = self._recorder.context.agent
        is_due = agent.lost_links or time.monotonic() > self._mailbox.test_ends_at
        return bool(is_due and agent.busy and self._recorder.running)

    def _on_stacks(self, processes: list[Message]) -> None:
        """No node is killed before all have their stacks, or the others would only show that they lost it."""
        if self._recorder.running and not self._mailbox.stop.is_set():
            agent = self._recorder.context.agent
            self._mailbox.ask(messages.NodeHung(self._id, processes), messages.StacksTaken, agent)

    def _on_result(self, test: str, attempt: Attempt, output: bytes) -> None:
        has_failed = attempt.outcome in FAILURES or attempt.xfail == "xfailed"
        if test != self._test or not has_failed or attempt.strictly_xpassed:  # another node may yet fail as expected
            return
        agent = self._recorder.context.agent
        said = f"{attempt.message}\n{attempt.details[-_SEARCHED:] or output[-_SEARCHED:].decode(errors='replace')}"
        self._mailbox.post(messages.NodeFailed(self._id, lost_a_peer=bool(_LOST_A_PEER.search(said))))
        if not self._report_links(agent.lost_links or agent.reach(self._peers, first=False)):
            self._report_links(self._card_links_down(said))

    def _card_links_down(self, said: str) -> list[tuple[int, str]]:
        """Only where the vendor's library suspects the network too: some fabrics leave the cards' ports unused."""
        lease, fault = self._lease, self._lease.vendor.classify(said)
        if lease.health and fault and fault.kind != "test":
            with contextlib.suppress(MachineError):
                return [(self._node.rank, why) for why in lease.vendor.links_down(lease.health.host, lease.devices)]
        return []

    def _report_links(self, down: Sequence[tuple[int, str]]) -> bool:
        for rank, why in down:
            self._mailbox.post(messages.LinkDown(self._id, rank, why))
        return bool(down)
