"""The code of each step in `dispatch.jobs`."""

import contextlib
from pathlib import Path
from typing import Any

from accelci.backends.base import StepError
from accelci.backends.environments.builder import EnvironmentBuilder
from accelci.backends.environments.steps import raise_if_machine_fault
from accelci.dispatch import jobs
from accelci.dispatch.executor import artifacts
from accelci.errors import MachineError
from accelci.suites.base import Kind
from accelci.suites.context import LeaseContext, in_shell


def run_step(step: jobs.Step[Any], kind: Kind, context: LeaseContext, artifact_folder: Path) -> object:
    match step:
        case jobs.ListTests():
            return kind.list(context)
        case jobs.FindArtifacts():
            return artifacts.find(context)
        case jobs.FetchArtifacts():
            return artifacts.fetch(context, step, artifact_folder)
        case jobs.DeliverArtifacts(files):
            artifacts.deliver(context, files)
        case jobs.WarmUp():
            kind.warm_up(context)
        case jobs.Build():
            _build(context)
        case jobs.CustomJob(job=job):
            job(context)
    return None


def _build(context: LeaseContext) -> None:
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
