"""The leases of a test on several hosts: all or nothing. Each node is an ordinary lease of the cell's pool."""

import itertools
import logging
from collections.abc import Callable

from accelci.causes import Cause, Why
from accelci.dispatch import messages
from accelci.dispatch.messages import ExitReason, NodePlace
from accelci.dispatch.state import RunState
from accelci.dispatch.worker.cell_targets import CellTargets
from accelci.dispatch.worker.state import WorkerState
from accelci.scheduler.shapes import Worker

_log = logging.getLogger(__name__)

# A gang has one block on all of its hosts. Other leases use the first 80, and frameworks the ports above these.
_PORT_BLOCKS = range(96, 144)
_MAY_DIFFER = ("image", "driver")  # one image has many ids, and hosts are updated in turn


class Gang:
    """Owns the leases of one gang: asks for them by rank, lets the nodes meet, and stops all if one goes."""

    def __init__(
        self,
        run: RunState,
        targets: CellTargets,
        first: Worker,
        acquire: Callable[[Worker, NodePlace], WorkerState],
        stop: Callable[[WorkerState, str], None],
    ) -> None:
        self._run, self._targets, self._acquire, self._stop = run, targets, acquire, stop
        self.workers, self.nodes = first.gang, list[WorkerState]()  # the nodes that have asked for their leases
        self.under_way = False  # it has begun a test, so whoever judges that counts the faults of its links
        self.link_faults: dict[tuple[str, ...], Cause] = {}  # by their hosts
        self._unasked = list(first.gang)
        self._ready: dict[WorkerState, messages.NodeReady] = {}
        self._done: set[WorkerState] = set()
        self._port_block = self._free_port_block()

    def _free_port_block(self) -> int:
        """Each gang of a run tries another first, since a port stays closed for a minute after its use."""
        views = (self._run.surveys[worker.host].view for worker in self.workers)
        taken = {name for view in views for name in view.taken}
        start = sum(self._run.tag.encode()) + next(self._run.gang_numbers)
        blocks = [_PORT_BLOCKS[(start + step) % len(_PORT_BLOCKS)] for step in range(len(_PORT_BLOCKS))]
        return next((block for block in blocks if f"ports:{block}" not in taken), blocks[0])

    def acquire_next(self) -> None:
        if self._unasked:
            first, count = self.workers[0].id, len(self.workers)
            place = NodePlace(gang=first, rank=len(self.nodes), count=count, port_block=self._port_block)
            self.nodes.append(self._acquire(self._unasked.pop(0), place))

    def stop(self, why: str) -> None:
        while self._unasked:
            self._run.scheduler.ended(self._unasked.pop())
        for node in self.nodes:
            self._stop(node, why)

    def handle(self, node: WorkerState, message: messages.LeaseMessage) -> None:
        match message:
            case messages.LeaseGranted() if not node.stopping:
                self.acquire_next()
            case messages.LeaseGranted() | messages.LeaseDenied():
                self.stop("another node of its gang got no lease")
            case messages.WorkerExited(reason=reason) if reason is not ExitReason.DONE and not node.dismissed:
                self.stop("another node of its gang has ended")
            case messages.NodeReady():
                self._ready[node] = message
                if len(self._ready) == len(self.workers):
                    self._meet()
            case messages.LinkDown(rank=rank, why=why):
                self._on_link_down(node, self.nodes[rank], why)
            case messages.NodeDone():
                self._done.add(node)
                for each in self.nodes if len(self._done) == len(self.workers) else ():
                    self._run.send(messages.AllNodesDone(each.lease))

    def _meet(self) -> None:
        ready = [self._ready[node] for node in self.nodes]
        for one, other in itertools.combinations(self.nodes, 2):
            if cause := self._why_unlike(one, other):
                self._part(one, other, cause, lasting=True)
        free = frozenset.intersection(*(each.free_ports for each in ready))
        port = min((port for port in free if port + 1 in free), default=0)  # many tests also take the next
        if not port:
            hosts = ", ".join(node.node for node in self.nodes)
            self._part(self.nodes[0], self.nodes[1], Why.NO_COMMON_PORT(hosts=hosts))
        for node in (node for node in self.nodes if not node.stopping):
            _log.debug("%s is node %d of its gang, at %s", node, self.nodes.index(node), self._ready[node].address)
            self._run.send(messages.MeetNodes(node.lease, [(each.address, each.port) for each in ready], port))

    def _why_unlike(self, one: WorkerState, other: WorkerState) -> Cause | None:
        hosts, address = {"host": one.node, "other": other.node}, self._ready[one].address
        if address == self._ready[other].address:
            return Why.SAME_ADDRESS(**hosts, address=address)
        if one.node == other.node:
            self._run.notify("warning", Why.IN_CELL(Why.NODES_SHARE_MACHINE(host=one.node), cell=one.lease.cell))
        ours, theirs = (self._targets.by_host[node.host].toolkit for node in (one, other))
        assert ours
        assert theirs
        for name in sorted(ours.versions.keys() & theirs.versions.keys()):
            if ours.versions[name] != theirs.versions[name]:
                cause = Why.NODES_DIFFER(**hosts, name=name, ours=ours.versions[name], theirs=theirs.versions[name])
                if name not in _MAY_DIFFER:
                    return cause
                self._run.notify("warning", Why.IN_CELL(cause, cell=one.lease.cell))
        return None

    def _on_link_down(self, node: WorkerState, other: WorkerState, why: str) -> None:
        if node is other:
            cause = Why.NODE_HAS_NO_LINK(host=node.node, words=why)
        else:
            cause = Why.LINK_DOWN(host=node.node, other=other.node, address=self._ready[other].address, words=why)
        self._part(node, other, cause)

    def _part(self, one: WorkerState, other: WorkerState, cause: Cause, *, lasting: bool = False) -> None:
        if (hosts := tuple(sorted([one.host, other.host]))) not in self.link_faults:
            self.link_faults[hosts] = cause
            if not self.under_way:
                self._count(hosts, lasting=lasting)
                self.stop(str(cause))

    def count_link_faults(self) -> None:
        for hosts in self.link_faults:
            self._count(hosts, lasting=False)

    def _count(self, hosts: tuple[str, ...], *, lasting: bool) -> None:
        self._targets.report_fault(self.link_faults[hosts])
        self._run.scheduler.count_link_fault(self.workers[0].shape.cell, (hosts[0], hosts[1]), lasting=lasting)
