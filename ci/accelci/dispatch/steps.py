"""What a worker does with its lease: tests, or one of the steps around them."""

import contextlib
from collections.abc import Callable, Sequence

from accelci.backends.base import StepError
from accelci.backends.environments.bench import Bench
from accelci.backends.environments.steps import blame_the_machine
from accelci.dispatch.worker import WorkerThread
from accelci.errors import MachineError
from accelci.suites.base import Test
from accelci.suites.site import Site, in_shell


def run_step(job: Callable[[Site], object], thread: WorkerThread, site: Site) -> None:
    """A step that leaves a test process ready may go on to run tests in it."""
    job(site)
    if not site.link.busy:
        return
    if (peers := thread.stand_by()) is None:
        thread.kind.stand_down(site)
    else:
        run_tests(peers, thread, site)


def run_tests(peers: Sequence[Test], thread: WorkerThread, site: Site) -> None:
    driver = thread.kind.driver(site, peers)
    while order := thread.next_order():
        if order.width is None:
            driver.run(order)
        else:
            thread.kind.driver(thread.narrowed(site, order.width), peers).run(order)
        if thread.recorder.held and thread.berth.cell.runner.probe and not thread.serving:
            driver.close()  # the probe needs the cards to itself
        if thread.recorder.held:
            thread.recorder.examine_held()
    driver.close()


def build(site: Site) -> None:
    assert site.suite.build
    site.spawn(in_shell(site.suite.build), make_cwd=True)
    ending = site.wait(site.suite.setup_timeout)
    if ending.clean:
        site.record.keep_log("build", ending.exit.output)
        return
    try:
        with contextlib.suppress(StepError):  # an interpreter that cannot probe the index clears nobody
            bench = Bench(site.link, site.python, site.env)
            blame_the_machine(bench, "the build", ending, [site.suite.build], only_pip=False)
    except MachineError:
        site.record.keep_log("build", ending.exit.output)
        raise
    site.record.step_failed("build", ending.as_error("the build"), ending.exit.output)
