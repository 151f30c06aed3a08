"""The zip file that tells of a doctor's run, with the readings from which a host's tool can be replayed in tests."""

import contextlib
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accelci.errors import MachineError, UsageError
from accelci.hosts.base import Host
from accelci.masking.mask import MASK
from accelci.model import Device
from accelci.results.folder import replacing
from accelci.vendors import VENDORS

_ALWAYS = {"findings.txt", "tools.txt", "about.json"}
_NAMES = _ALWAYS | {"readings.json", "acceptance.txt"}


@dataclass
class Reading:
    """Stands for a host, and keeps all that a vendor asked of it and what the vendor made of that."""

    host: Host
    vendor: str
    when: str
    answers: dict[str, str] = field(default_factory=dict)  # by command
    failures: dict[str, str] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    devices: Sequence[Device] = ()

    def discover(self) -> Sequence[Device]:
        self.devices = VENDORS[self.vendor].discover(self)
        return self.devices

    def run_tool(self, argv: Sequence[str]) -> str:
        command = " ".join(argv)
        try:
            self.answers[command] = self.host.run_tool(argv)
        except MachineError as error:
            self.failures[command] = str(error)
            raise
        return self.answers[command]

    def owning_groups(self, paths: Sequence[str]) -> dict[str, int]:
        found = self.host.owning_groups(paths)
        self.nodes += found
        return found

    def cores(self) -> int:
        return self.host.cores()


class Bundle:
    """Owns what doctor has said, each reading of a tool, and the output of the acceptance programs."""

    def __init__(self) -> None:
        self.said: list[str] = []
        self.outputs: list[str] = []
        self._readings: list[Reading] = []

    def new_reading(self, host: Host, vendor: str, when: str) -> Reading:
        self._readings.append(Reading(host, vendor, when))
        return self._readings[-1]

    def write(self, path: Path, about: Mapping[str, object]) -> None:
        readings = [
            vars(each) | {"host": each.host.name, "devices": [*map(asdict, each.devices)]} for each in self._readings
        ]
        files = {
            "findings.txt": self.said,
            "tools.txt": [
                f"{each.host.name}$ {command}\n{output}"
                for each in self._readings
                for command, output in (each.answers | each.failures).items()
            ],
            "about.json": [json.dumps(about, indent=2)],
            "readings.json": [json.dumps(readings, indent=2)],
            "acceptance.txt": self.outputs,
        }
        check_place(path)
        try:
            with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as bundle:
                for name, lines in files.items():
                    bundle.writestr(name, MASK.text("".join(f"{line}\n" for line in lines)))
        except OSError as error:
            raise UsageError(f"--bundle: cannot write {path}: {error.strerror}.") from None


def check_place(path: Path) -> None:
    """Raises UsageError unless a bundle may be written there."""
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"--bundle: {path} must name a file in a folder that exists.")
    if os.path.lexists(path) and not _is_bundle(path):
        raise UsageError(f"--bundle: {path} exists, and is no earlier bundle. Name another file.")


def _is_bundle(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as bundle:
        return not path.is_symlink() and _ALWAYS <= set(bundle.namelist()) <= _NAMES
    return False
