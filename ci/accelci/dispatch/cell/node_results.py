"""From what each node of a gang says of a test to one attempt. That passes only if every node ran it and passed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from accelci.agent.wire import Message
from accelci.causes import Cause
from accelci.dispatch.messages import ExitReason, Spoiler, TestFinished, WorkerExited
from accelci.model import FAILURES, Attempt, Case, Metric, NodeResult
from accelci.suites.endings import read_hang_on_nodes
from accelci.suites.metrics import median_of


@dataclass(kw_only=True, eq=False)
class NodeReport:
    """Collects what one node says while its gang runs one test."""

    rank: int
    host: str
    devices: tuple[int, ...]
    result: TestFinished | None = None  # of that test
    others: list[TestFinished] = field(default_factory=list)  # retried by its tool, or found in result files
    failed: bool = False  # known before its result
    lost_a_peer: bool = False
    stacks: Sequence[Message] | None = None  # its time was up, or was cut short
    exit: WorkerExited | None = None
    host_lost: Cause | None = None

    @property
    def name(self) -> str:
        return f"node {self.rank} ({self.host})"

    @property
    def attempt(self) -> Attempt:
        if self.result:
            return self.result.attempt
        if self.exit and self.exit.cut_short:
            return self.exit.cut_short[0][1]
        if self.exit and self.exit.reason is not ExitReason.DONE:
            return Attempt(outcome="not_run", message=str(self.exit.cause or self.exit.reason.value))
        return Attempt(outcome="error", message="it gave no result")

    @property
    def ran_out_of_time(self) -> bool:
        return self.stacks is not None and self.attempt.timed_out

    @property
    def ended_at(self) -> float:
        attempt = self.attempt
        return attempt.started + attempt.seconds if attempt.started else -math.inf


@dataclass(frozen=True)
class GangResult:
    """One attempt for all nodes."""

    node: NodeReport  # the one that decided it
    attempt: Attempt
    spoiled_by: Spoiler | None = None
    by_link: bool = False  # a link between its nodes spoiled it
    as_reported: bool = True  # whether that node's own reports show this outcome


def combine_nodes(nodes: Sequence[NodeReport], *, hung_first: NodeReport | None, link: Cause | None) -> GangResult:
    """`hung_first` was out of time before any node had failed. `link` is why some nodes could not reach each other."""
    own = [node for node in nodes if node.attempt.outcome in FAILURES and not node.ran_out_of_time]
    killed = [node for node in own if node.exit and node.exit.cut_short]  # with its whole pod, which ends the others
    if not killed and (spoiled := _spoiled(nodes, link)):
        ended = [node for node in nodes if node.attempt.outcome in FAILURES]
        return _with_nodes(spoiled, nodes, ended, "the machine failed under the test")
    if (
        hung_first
        and hung_first.ran_out_of_time
        and all(node.lost_a_peer or node.attempt.strictly_xpassed for node in own)
    ):
        return _with_nodes(_hang(nodes, hung_first), nodes)
    cut_short = [node for node in nodes if node.ran_out_of_time]
    if killed or not all(_follows_from_skip(node, nodes) for node in own):
        first = min(killed or own, key=lambda node: (node.lost_a_peer, node.ended_at))
        said = first.attempt.message
        message = f"{first.name}: {said}" if said.startswith("rank ") else f"{first.name} failed first: {said}"
        shared = any(node.attempt.shared_teardown for node in own)
        result = GangResult(first, replace(first.attempt, message=message, shared_teardown=shared))
        return _with_nodes(result, nodes, cut_short, f"it was ended, since {first.name} had failed")
    return _with_nodes(_without_failure(nodes), nodes, [*cut_short, *own], "it was ended with the other nodes")


def _follows_from_skip(failed: NodeReport, nodes: Sequence[NodeReport]) -> bool:
    """Whether it has failed only since another node skipped the test, or failed it as was expected."""
    skipped = [node for node in nodes if node.attempt.outcome == "skipped"]
    if failed.attempt.strictly_xpassed:
        return any(node.attempt.xfail for node in skipped)
    return failed.attempt.outcome == "failed" and failed.lost_a_peer and any(not node.lost_a_peer for node in skipped)


def _spoiled(nodes: Sequence[NodeReport], link: Cause | None) -> GangResult | None:
    def void(node: NodeReport, message: object, by: Spoiler | None) -> GangResult:
        return GangResult(node, replace(node.attempt, outcome="not_run", message=str(message)), by)

    for node in nodes:
        if node.host_lost:
            return void(node, node.host_lost, "machine")
    for node in nodes:
        if node.result and node.result.spoiled_by:
            return void(node, f"{node.name}: {node.attempt.message}", node.result.spoiled_by)
    for node in nodes:
        if node.exit and node.exit.reason is ExitReason.MACHINE_FAULT:
            return void(node, f"{node.name}: {node.exit.cause}", "machine")
    for node in nodes:
        if node.exit and node.exit.reason is ExitReason.CARD_FAULT and node.attempt.outcome not in FAILURES:
            return void(node, f"{node.name}: {node.exit.cause}", None)
    return replace(void(nodes[0], link, None), by_link=True) if link else None


def _hang(nodes: Sequence[NodeReport], first: NodeReport) -> GangResult:
    limit = first.attempt.message.partition(":")[0]
    where, stacks = read_hang_on_nodes({node.name: node.stacks for node in nodes if node.stacks})
    ended = [
        f"{node.name} had {node.attempt.outcome}" for node in nodes if node.attempt.outcome in ("passed", "skipped")
    ]
    message = ": ".join(filter(None, [limit, "; ".join(filter(None, [where, *ended]))]))
    return GangResult(first, replace(first.attempt, message=message, details=stacks))


def _without_failure(nodes: Sequence[NodeReport]) -> GangResult:
    def among(outcome: str) -> list[NodeReport]:
        return [node for node in nodes if node.attempt.outcome == outcome]

    if stopped := among("not_run"):
        details = "\n\n".join(f"{node.name}\n{node.attempt.details}" for node in stopped if node.attempt.details)
        return GangResult(stopped[0], replace(stopped[0].attempt, details=details))
    skipped = [node for node in among("skipped") if not node.attempt.xfail]
    if skipped and len(skipped) < len(nodes):
        other = next(node for node in nodes if node not in skipped)
        message = f"{skipped[0].name} skipped it, but {other.name} did not: {skipped[0].attempt.message}"
        return GangResult(skipped[0], Attempt(outcome="error", message=message), as_reported=False)
    # A failure that was expected on one node is the test's, whatever became of the others.
    first = next(iter(among("skipped") or among("error") or among("failed")), nodes[0])
    return GangResult(first, replace(first.attempt, by_mark=all(node.attempt.by_mark for node in nodes)))


def _with_nodes(
    result: GangResult, nodes: Sequence[NodeReport], ended: Sequence[NodeReport] = (), why: str = ""
) -> GangResult:
    """Each node is also a case, which holds its log. Those that were only `ended` prove nothing."""
    attempts = [
        replace(node.attempt, outcome="not_run", message=why) if node in ended else node.attempt for node in nodes
    ]
    pairs = [*zip(nodes, attempts, strict=True)]
    started = min((each.started for each in attempts if each.started), default=None)
    cases = [
        Case(name=node.name, outcome=each.outcome, message=each.message, details=each.details, log=each.log)
        for node, each in pairs
    ]
    for node, each in pairs:
        cases += [replace(case, name=f"node {node.rank}: {case.name}") for case in each.cases]
    attempt = replace(
        result.attempt,
        host=result.node.host,
        devices=result.node.devices,
        log=result.node.attempt.log,
        started=started,
        seconds=round(max(node.ended_at for node in nodes) - started, 4) if started else 0.0,
        cases=tuple(cases),
        nodes=tuple(NodeResult(host=node.host, devices=node.devices, outcome=each.outcome) for node, each in pairs),
        properties=tuple(entry for each in attempts for entry in each.properties),
        metrics=_metrics(attempts),
        warnings=tuple(dict.fromkeys(warning for each in attempts for warning in each.warnings)),
    )
    return replace(result, attempt=attempt)


def _metrics(attempts: Sequence[Attempt]) -> tuple[Metric, ...]:
    """Several nodes' values give their median. Where nodes have failed by their limits, only theirs count."""
    given: dict[str, list[Metric]] = {}
    for attempt in [each for each in attempts if each.metrics and each.outcome in FAILURES] or attempts:
        for metric in attempt.metrics:
            given.setdefault(metric.name, []).append(metric)
    return tuple(replace(same[0], value=median_of(each.value for each in same)) for same in given.values())


def found_in_files(nodes: Sequence[NodeReport], test: str) -> list[tuple[str, GangResult]]:
    """The last attempt of each test that the nodes' result files tell of, from the nodes that have it."""
    by_test: dict[str, list[NodeReport]] = {}
    for node in nodes:
        for found in (each for each in node.others if each.test != test and not each.tool_retries):
            report = NodeReport(rank=node.rank, host=node.host, devices=node.devices, result=found)
            by_test.setdefault(found.test, []).append(replace(report, lost_a_peer=node.lost_a_peer))
    return [(name, combine_nodes(having, hung_first=None, link=None)) for name, having in by_test.items()]
