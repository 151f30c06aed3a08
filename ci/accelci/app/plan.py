"""From a workflow file to a plan."""

import os
from collections.abc import Collection
from pathlib import Path

from accelci.errors import UsageError
from accelci.model import Selection
from accelci.names import DEFAULT_WORKFLOW
from accelci.plan.cells import Plan
from accelci.plan.load import load_plan
from accelci.suites import PRESET_KINDS
from accelci.vendors import VENDORS


def plan_for(workflow: Path, selection: Selection, done: Collection[str] = (), trusted_ref: str | None = None) -> Plan:
    """`done` names the suites or cells that an earlier run holds. `trusted_ref` makes the plan an untrusted one."""
    if workflow == DEFAULT_WORKFLOW and not workflow.exists():
        raise UsageError(f"there is no {workflow} in this folder. Write one, or give the path of a workflow.")
    if trusted_ref is not None:
        # The one hook that reading a checkout can start. The host's settings may point it at a file of the fork's.
        settings = os.environ.get("GIT_CONFIG_PARAMETERS", "")
        os.environ["GIT_CONFIG_PARAMETERS"] = f"{settings} 'core.fsmonitor=false'".lstrip()
    return load_plan(workflow, selection, vendors=VENDORS, presets=PRESET_KINDS, done=done, trusted_ref=trusted_ref)
