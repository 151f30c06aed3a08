"""What accelci's workflows for GitHub Actions call."""

from pathlib import Path

import yaml

from accelci.config.document import decode, shown
from accelci.errors import UsageError
from accelci.github.context import at

# accelci's action calls these. Which commit of each depends on its version, so only a wildcard covers them.
CALLED_BY_OUR_ACTION = ("actions/checkout@*", "actions/download-artifact@*", "actions/upload-artifact@*")


def actions_used(top: Path) -> list[str]:
    """Each `uses` of `.github/workflows/accelci*.yml` that names a repository."""
    used = set()
    for file in top.glob(".github/workflows/accelci*.y*ml"):
        try:
            jobs = at(yaml.safe_load(decode(file.read_bytes(), file)), "jobs")
        except (OSError, yaml.YAMLError) as error:
            raise UsageError(f"cannot read {shown(file)}: {error}") from None
        for job in jobs.values() if isinstance(jobs, dict) else ():
            steps = at(job, "steps")
            used |= {str(at(each, "uses")) for each in [job, *(steps if isinstance(steps, list) else ())]}
    return sorted(each for each in used if "@" in each and not each.startswith((".", "$", "docker://")))
