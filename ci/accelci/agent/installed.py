"""Says what the tests' interpreter has installed, so that a record from another environment is not trusted."""

from __future__ import annotations

import contextlib
import os
import sys
from urllib.parse import quote

from .connection import AgentConnection, job_spec


def _is_the_project(metadata: str, sources: list[str]) -> bool:
    """Its version may name the commit."""
    with contextlib.suppress(OSError), open(os.path.join(metadata, "direct_url.json"), encoding="utf-8") as file:
        origin = file.read()
        return any(f"file://{quote(source)}{end}" in origin for source in sources for end in '/"')
    return metadata.endswith(".egg-info") and "-packages/" not in metadata


def main() -> None:
    sources = [os.environ[name] for name in ("ACCELCI_SOURCE", "ACCELCI_CHECKOUT") if name in os.environ]
    found = {"Python": sys.version.split()[0]}
    for folder in filter(os.path.isdir, sys.path[:0:-1]):
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(folder)):
                stem, kind = os.path.splitext(name)
                if kind in (".dist-info", ".egg-info") and not _is_the_project(os.path.join(folder, name), sources):
                    package, _, version = stem.partition("-")
                    found[f"the package {package.lower()}"] = version
    sizes = {path: os.path.getsize(path) for path in job_spec()["libraries"] if os.path.isfile(path)}
    AgentConnection().send({"installed": found, "libraries": sizes})
