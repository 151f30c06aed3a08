"""Loading the vendor's toolkit where the tests run, without a login shell, and learning the versions there."""

import os
import re
import shlex
from dataclasses import replace

from accelci.dispatch.berths import Berth
from accelci.suites.context import LeaseContext, in_shell

_SECONDS = 60
_SHELLS_OWN = {"_", "SHLVL", "PWD", "OLDPWD", "MASTER_PORT"}
_FRAMEWORKS = ("torch", "torch_npu", "torch_mlu", "deepspeed", "paddlepaddle", "checkpoint_engine")
_PACKAGE = re.compile(r"^accelci-package (\w+)-(\S+?)(?:-py[\d.]+)?\.(?:dist|egg)-info$", re.MULTILINE)
# Importing a framework, or even importlib.metadata, would cost more than a short test takes.
_LIST_PACKAGES = f"""\
import os, sys
for folder in filter(os.path.isdir, sys.path[:0:-1]):
    for name in os.listdir(folder):
        if name.startswith({_FRAMEWORKS!r} + ("paddle",)): print("accelci-package", name)
"""


def load_toolkit(berth: Berth, context: LeaseContext) -> dict[str, str]:
    """Sets `berth.toolkit`, and returns the versions that it found."""
    vendor, before = berth.vendor, berth.base_environment(context.agent)
    script = "\n".join(
        [
            "set +e",
            f"{{ :\n{vendor.toolkit_script}\n}} >/dev/null 2>&1",
            vendor.versions_script,
            f"{shlex.quote(context.python)} -c {shlex.quote(_LIST_PACKAGES)} 2>/dev/null",
            r"printf '\0'; env -0",
        ]
    )
    replace(context, env=before).spawn(in_shell(script), cwd="/")
    said, *variables = os.fsdecode(context.wait(_SECONDS).exit.output).split("\0")
    after = dict(variable.split("=", 1) for variable in variables if "=" in variable)
    berth.toolkit = {
        name: value for name, value in after.items() if before.get(name) != value and name not in _SHELLS_OWN
    }
    packages = {name: version for name, version in _PACKAGE.findall(said) if name in _FRAMEWORKS or "paddle" in name}
    return vendor.read_versions(said) | packages
