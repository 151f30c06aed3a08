"""Loading the vendor's toolkit where the tests run, without a login shell, and learning the versions there."""

import os
import re
import shlex

from accelci.dispatch.providers.base import Lease
from accelci.dispatch.targets import Toolkit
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


def load_toolkit(lease: Lease, bare: LeaseContext) -> Toolkit:
    vendor, before = lease.vendor, bare.env
    script = "\n".join(
        [
            "set +e",
            f"{{ :\n{vendor.toolkit_script}\n}} >/dev/null 2>&1",
            vendor.versions_script,
            f"{shlex.quote(bare.python)} -c {shlex.quote(_LIST_PACKAGES)} 2>/dev/null",
            r"printf '\0'; env -0",
        ]
    )
    bare.spawn(in_shell(script), cwd="/")
    said, *lines = os.fsdecode(bare.wait(_SECONDS).exit.output).split("\0")
    after = dict(line.split("=", 1) for line in lines if "=" in line)
    variables = {name: value for name, value in after.items() if before.get(name) != value and name not in _SHELLS_OWN}
    packages = {name: version for name, version in _PACKAGE.findall(said) if name in _FRAMEWORKS or "paddle" in name}
    return Toolkit(variables, {**lease.versions, **vendor.read_versions(said), **packages})
