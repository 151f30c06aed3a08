"""What is settled before a run's first event: that a fork's code stays in containers, and that secrets are masked."""

import os
from pathlib import Path

from accelci.backends.credentials import without_credentials
from accelci.config.files import check_inside
from accelci.dispatch.mask import Mask
from accelci.errors import UsageError
from accelci.plan.cells import Plan
from accelci.plan.trust import checkout_of


def check_untrusted(plan: Plan, out: Path) -> None:
    if plan.trusted_ref is None:
        raise UsageError("the run is untrusted, but its base is not known. Start it with `accelci run --untrusted`.")
    # A machine of GitHub's is thrown away after the job, so it is the container.
    local = [cell for cell in plan.selected if cell.runner.backend == "local"]
    if local and os.environ.get("RUNNER_ENVIRONMENT") != "github-hosted":
        raise UsageError(
            f"{local[0].name} would run untrusted code outside a container: the base's runner "
            f"'{local[0].info.runner}' is local. Give it `backend: docker` there, or leave it to a GitHub-hosted job "
            "and choose other cells with --cell."
        )
    checkout, out = checkout_of(plan.file), Path(os.path.abspath(out))
    if out.is_relative_to(checkout):
        check_inside(out, checkout, lambda cause: UsageError(f"the run's folder: {cause} Give --out."))


def mask_secrets(plan: Plan, mask: Mask) -> list[str]:
    """Masks those of every runner, since local tests inherit them all. Returns what to warn of."""
    available = without_credentials(os.environ)
    wanted = {name for cell in plan.selected for name in cell.runner.secrets}
    warnings = []
    for name in sorted({name for cell in plan.cells for name in cell.runner.secrets}):
        value = os.environ.get(name, "")
        mask.add(value)
        if name not in wanted:
            continue
        if not value:
            warnings.append(f"the secret {name} is not set where accelci runs")
        elif name not in available:
            warnings.append(f"the secret {name} holds a credential of the Actions job, so tests do not get it")
        elif mask.output(os.fsencode(value)) == os.fsencode(value):
            warnings.append(f"the secret {name} is too short to be masked")
    return warnings
