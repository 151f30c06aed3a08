"""One worker, in the thread of its lease. It decides nothing about the run: it asks the loop, and reports to it."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from accelci.agent.wire import Message
from accelci.dispatch import messages
from accelci.dispatch.executor.mailbox import Mailbox
from accelci.dispatch.executor.pairs import PairRunner
from accelci.dispatch.executor.recorder import WorkerRecorder
from accelci.dispatch.executor.session import LeaseSession
from accelci.dispatch.executor.steps import run_step
from accelci.dispatch.health.diagnosis import CardFault
from accelci.dispatch.jobs import Build, ControlSession, ListAsWider, ListTests, RunTests, Step
from accelci.dispatch.messages import ExitReason
from accelci.dispatch.options import Terminal
from accelci.dispatch.pairing import MeasurePairs, Revision
from accelci.dispatch.providers.base import Lease, load_toolkit, node_variables
from accelci.dispatch.recording import Recording
from accelci.dispatch.targets import Toolkit
from accelci.errors import MachineError, Unplaceable
from accelci.model import Attempt, Device
from accelci.protocol.client import AgentClient, Stopped
from accelci.scheduler.resources import id_of
from accelci.suites.base import LeaseContext, Order
from accelci.suites.endings import read_hang

_OUTPUT_SECONDS, _STACKS_SECONDS = 2.0, 20.0  # after a stop, for what the job has printed, or for its stacks too
_KEEP_ALIVE_SECONDS = 0.1


def exit_reason_of(error: MachineError) -> ExitReason:
    if isinstance(error, CardFault):
        return ExitReason.CARD_FAULT
    return ExitReason.UNPLACEABLE if isinstance(error, Unplaceable) else ExitReason.MACHINE_FAULT


class WorkerRun:
    """Owns the agent of one worker and all its processes, from `StartWorker` to `WorkerExited`."""

    _recorder_type = WorkerRecorder

    def __init__(
        self,
        start: messages.StartWorker,
        lease: Lease,
        mailbox: Mailbox,
        recording: Recording,
        terminal: Terminal | None,
    ) -> None:
        self._start, self._lease, self._mailbox, self._id = start, lease, mailbox, start.lease
        self._kind, self._job, self._shown = start.kind, start.job, start.shown or lease.names
        self._session = LeaseSession(start, lease, mailbox, recording)
        self._recorder = self._recorder_type(lease, mailbox, recording, self._session, self._restart_agent, terminal)
        self._recorder.step = start.job.name if isinstance(start.job, Build) else None
        self._has_terminal = terminal is not None
        self._artifacts = recording.artifacts
        self._agent: AgentClient | None = None
        self._toolkit: Toolkit | None = None

    def run(self) -> messages.WorkerExited:
        recorder, lease = self._recorder, self._lease
        reason, cause, cut_short = ExitReason.DONE, None, list[tuple[str, Attempt]]()
        try:
            reason = self._work()
            if self._kind.usage and self._agent:
                self._kind.usage.collect(self._agent, built=isinstance(self._job, Build))
        except Stopped:
            if fault := self._mailbox.stopped_by.fault:
                recorder.void_held(str(fault), None)
            recorder.send_held()
            stacks, output = self._last_output()
            if isinstance(self._job, Step):
                recorder.keep_log(self._job.name, output)
            stopped = Attempt(outcome="not_run", message="the run was stopped", details=stacks)
            reason, cut_short = ExitReason.STOPPED, self._cut_short(stopped, output)
        except MachineError as error:
            lease.check_host()
            if (by_tests := lease.killed_by_tests()) and recorder.running:
                recorder.send_held()
                cut_short = self._cut_short(Attempt(outcome="error", message=by_tests))
            else:
                reason, cause = exit_reason_of(error), error.cause
                recorder.void_held(str(error), None if reason is ExitReason.CARD_FAULT else "machine")
                cut_short = self._cut_short(Attempt(outcome="not_run", message=str(error)))
        recorder.leave_terminal()
        survivors = lease.stop_agent()
        serving = bool(self._agent and self._agent.keeping)
        return messages.WorkerExited(self._id, reason, cause, cut_short, serving, survivors)

    def sample_stacks(self) -> tuple[str, Future[list[Message]]] | None:
        """From any thread: what it is running, in words, and the stacks that will come."""
        lease, now, agent = self._lease, time.time(), self._agent
        doing = [f"{test} (for {now - began:.0f} s)" for test, began in self._recorder.running.copy().items()]
        if not agent or not agent.busy or not (doing or lease.names or self._recorder.step):
            return None
        what = ", ".join(doing) or (self._job.name if isinstance(self._job, Step) else "starting")
        return f"{self._id.cell}  {what} on {lease.node} {[each.id for each in lease.devices]}", agent.sample_stacks()

    def _work(self) -> ExitReason:
        context = self._recorder.context = self._start_agent()
        if isinstance(self._job, ControlSession):
            self._control_session(context)
            return ExitReason.DONE
        self._probe(context, self._start.probed)
        if isinstance(self._job, MeasurePairs):
            pairs = PairRunner(self._job, self._lease, self._mailbox, self._recorder, self._switch_to)
            self._mailbox.post(messages.StepDone(self._id, pairs.run()))
            return ExitReason.DONE
        if isinstance(self._job, Step):
            self._run_step(self._job, context)
            if not context.agent.busy:
                return ExitReason.DONE
            hand_over = self._mailbox.ask(messages.ProcessReady(self._id), messages.HandOver, context.agent)
            if not hand_over.job or not self._extend(hand_over, context.agent):
                self._kind.end_prewarmed(context)
                return ExitReason.REFUSED if hand_over.job else ExitReason.DONE
            self._job = hand_over.job
            self._mailbox.post(messages.HandedOver(self._id, tuple(device.id for device in self._lease.devices)))
            context = self._recorder.context = self._resume(context, hand_over)
        self._run_tests(self._job, context)
        return ExitReason.DONE

    # Starting.

    def _extend(self, hand_over: messages.HandOver, agent: AgentClient) -> bool:
        """The wait for clean cards can be longer than the agent bears silence."""
        with ThreadPoolExecutor(1) as thread:
            extended = thread.submit(self._lease.extend, hand_over.devices, hand_over.resources, self._mailbox.stop)
            while wait([extended], _KEEP_ALIVE_SECONDS).not_done:
                agent.keep_alive()
        return extended.result()

    def _resume(self, shown: LeaseContext, hand_over: messages.HandOver) -> LeaseContext:
        """The process that waits is of no use where logical ids have moved since its start, or a probe must run."""
        context = self._context(shown.agent, self._shown)
        if context.env == shown.env and not self._unprobed(hand_over.probed):
            context.prewarmed = shown.prewarmed
            self._kind.resume_prewarmed(context)
        else:
            self._kind.end_prewarmed(shown)
            self._probe(context, hand_over.probed)
        return context

    def _start_agent(self) -> LeaseContext:
        agent = self._agent = self._session.agent = self._lease.start_agent(self._mailbox.stop, self._shown)
        agent.on_live_output = self._recorder.on_live_output
        if not self._toolkit:
            self._toolkit = self._mailbox.ask(messages.ToolkitWanted(self._id), messages.UseToolkit, agent).toolkit
        if not self._toolkit:
            lease = self._lease
            self._toolkit = load_toolkit(lease, lease.bare_context(agent, self._recorder))
            self._mailbox.post(messages.ToolkitLoaded(self._id, self._toolkit))
            if mismatch := lease.vendor.mismatch(self._toolkit.versions):
                self._recorder.notice("warning", f"{self._id.cell} on {lease.target.host}: {mismatch}")
        return self._context(agent, self._shown)

    def _restart_agent(self) -> LeaseContext:
        if survivors := self._lease.stop_agent():
            raise MachineError(f"{survivors} cannot be ended")
        return self._start_agent()

    def _switch_to(self, revision: Revision) -> LeaseContext:
        self._lease.check_held()
        self._lease.switch_to(revision.target)
        self._kind, self._toolkit = revision.kind, revision.toolkit
        self._recorder.context = self._restart_agent()
        return self._recorder.context

    def _context(self, agent: AgentClient, shown: Sequence[str]) -> LeaseContext:
        assert self._toolkit
        bare = self._lease.bare_context(agent, self._recorder)
        toolkit = self._toolkit.variables_in(os.path.dirname(agent.folder))
        bare.usage = self._kind.usage
        env = self._lease.test_variables(bare, self._kind, toolkit, shown)
        if bare.suite.nodes > 1 and isinstance(self._job, ListTests | ListAsWider | ControlSession):
            env |= node_variables(
                [env["MASTER_ADDR"]] * bare.suite.nodes, 0
            )  # tests may read them as they are imported
        nodes = self._lease.card_nodes(shown)
        return replace(
            bare, env=env, width=len(shown), check_cards=self._check_cards, card_nodes=nodes, debugs=self._has_terminal
        )

    def _check_cards(self) -> None:
        if (health := self._lease.health) and self._agent:
            health.await_clean(self._lease.devices, self._agent)
            health.check_ids(self._lease.devices)

    def _unprobed(self, probed: Mapping[int, float]) -> list[Device]:
        if not (health := self._lease.health) or not health.probe_script:
            return []
        return [device for device in self._lease.devices if probed.get(device.id) != health.checked_for]

    def _probe(self, context: LeaseContext, probed: Mapping[int, float]) -> None:
        if not (health := self._lease.health) or not (due := self._unprobed(probed)):
            return
        failed = {finding.device.id: finding.why for finding in health.probe(context, due)}
        passed = {} if failed else {device.id: health.checked_for for device in due}
        self._mailbox.post(messages.CardsProbed(self._id, passed, failed))
        if failed:
            raise CardFault(next(iter(failed.values())))

    # Working.

    def _run_step(self, step: Step[Any], context: LeaseContext) -> None:
        if files := self._lease.files:
            files.before_step(step)
        result = run_step(step, self._kind, context, self._artifacts, self._lease.target)
        if files:
            files.after_step(step)
        self._mailbox.post(messages.StepDone(self._id, result))

    def _control_session(self, context: LeaseContext) -> None:
        if files := self._lease.files:
            files.before_tests()
        why_not = self._session.serve(self._kind.controller(context))
        if files:
            files.save()
        self._mailbox.post(messages.StepDone(self._id, why_not))

    def _run_tests(self, job: RunTests, context: LeaseContext) -> None:
        recorder, health = self._recorder, self._lease.health
        recorder.runs_tests = True
        if files := self._lease.files:
            files.before_tests()
        driver = self._kind.driver(context, job.peers)
        while order := self._next_order():
            if order.width is None:
                driver.run(order)
            else:
                self._kind.driver(self._narrowed(context, order.width), job.peers).run(order)
            if recorder.held and health and health.needs_idle_cards and not context.agent.keeping:
                driver.close()
            if recorder.held:
                recorder.examine_held()
        driver.close()
        if files:
            files.save()

    def _next_order(self) -> Order | None:
        agent, lease, order = self._agent, self._lease, None
        assert agent
        # Nothing more runs on cards that are not clean. But a fixture's server stays, since each test is a new process.
        if not agent.survivors and (agent.keeping or not self._recorder.device_error):
            lease.check_held()
            outdated = bool(lease.devices and lease.health and lease.health.outdated)
            answer = self._mailbox.ask(messages.OrderRequested(self._id, agent.keeping, outdated), messages.RunOrder)
            if (order := answer.order) and answer.announce:
                lease.announce_order()
        if lease.files:
            lease.files.before_order(order)
        return order

    def _narrowed(self, context: LeaseContext, width: int) -> LeaseContext:
        """For a test that is to see only the first devices of the lease."""
        shown = sorted(self._shown, key=id_of)[: width and self._lease.target.eligible.reach.topology.granted(width)]
        return context if len(shown) == context.width else self._context(context.agent, shown)

    # Ending early.

    def _last_output(self) -> tuple[str, bytes]:
        """The stacks and the output of a job that a stop has cut short."""
        agent, stacks, want_stacks = self._agent, "", self._mailbox.stopped_by.want_stacks
        if agent and agent.busy and (self._recorder.running or isinstance(self._job, Build)):
            with contextlib.suppress(Stopped, MachineError):
                agent.outlast_stop(_STACKS_SECONDS if want_stacks else _OUTPUT_SECONDS)
                stacks = read_hang(agent.stacks(), 0).stacks if want_stacks else ""
                ended, earlier = agent.kill()
                return stacks, b"".join(message.output for message in earlier) + ended.output
        return stacks, b""

    def _cut_short(self, attempt: Attempt, output: bytes = b"") -> list[tuple[str, Attempt]]:
        return [
            (test, self._recorder.filled(test, replace(attempt, seconds=time.time() - began), output))
            for test, began in self._recorder.running.items()
        ]
