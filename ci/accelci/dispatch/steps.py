"""What a worker does with its lease: tests, or one of the steps around them."""

import contextlib
from collections.abc import Callable, Sequence

from accelci.backends.base import StepError
from accelci.backends.environments.builder import EnvironmentBuilder
from accelci.backends.environments.steps import raise_if_machine_fault
from accelci.dispatch.worker import WorkerThread
from accelci.errors import MachineError
from accelci.suites.base import Test
from accelci.suites.context import LeaseContext, in_shell


def run_step(job: Callable[[LeaseContext], object], thread: WorkerThread, context: LeaseContext) -> None:
    """A step that leaves a test process ready may go on to run tests in it."""
    job(context)
    if not context.agent.busy:
        return
    if (peers := thread.stand_by()) is None:
        thread.kind.stand_down(context)
    else:
        run_tests(peers, thread, context)


def run_tests(peers: Sequence[Test], thread: WorkerThread, context: LeaseContext) -> None:
    driver = thread.kind.driver(context, peers)
    while order := thread.next_order():
        if order.width is None:
            driver.run(order)
        else:
            thread.kind.driver(thread.narrowed(context, order.width), peers).run(order)
        if thread.recorder.held and thread.berth.cell.runner.probe and not thread.serving:
            driver.close()  # the probe needs the cards to itself
        if thread.recorder.held:
            thread.recorder.examine_held()
    driver.close()


def build(context: LeaseContext) -> None:
    assert context.suite.build
    context.spawn(in_shell(context.suite.build), make_cwd=True)
    ending = context.wait(context.suite.setup_timeout)
    if ending.clean:
        context.record.keep_log("build", ending.exit.output)
        return
    try:
        with contextlib.suppress(StepError):  # an interpreter that cannot probe the index clears nobody
            builder = EnvironmentBuilder(context.agent, context.python, context.env)
            raise_if_machine_fault(builder, "the build", ending, [context.suite.build], only_pip=False)
    except MachineError:
        context.record.keep_log("build", ending.exit.output)
        raise
    context.record.step_failed("build", ending.as_error("the build"), ending.exit.output)
