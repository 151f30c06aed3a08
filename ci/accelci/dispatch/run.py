"""The way into `dispatch`."""

from accelci.dispatch.context import RunContext
from accelci.dispatch.loop import Loop
from accelci.dispatch.options import Options
from accelci.dispatch.recording import Recording
from accelci.dispatch.signals import Cancellation
from accelci.plan.cells import Plan


def dispatch(run_id: str, plan: Plan, options: Options, recording: Recording, cancel: Cancellation) -> None:
    """Runs the plan's selected cells. It returns once the journal is finished and the hosts are cleared."""
    Loop(RunContext(run_id, plan, options, recording), cancel).run()
