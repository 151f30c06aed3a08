"""The reports in a run's folder."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from accelci.errors import MachineError
from accelci.model import Run
from accelci.report.junit import write_junit
from accelci.report.page import write_page
from accelci.results.folder import RunFolder, replacing


def write_reports(run: Run, folder: RunFolder) -> None:
    """Writes each whole or not at all. One that cannot be written does not stop the others."""

    def render(path: Path, write: Callable[[Run, RunFolder, BinaryIO], None]) -> None:
        with replacing(path) as file:
            write(run, folder, file)

    writers: dict[Path, Callable[[], None]] = {
        folder.results: lambda: folder.write_results(run),
        folder.junit: lambda: render(folder.junit, write_junit),
        folder.page: lambda: render(folder.page, write_page),
    }
    faults = []
    for path, write in writers.items():
        try:
            write()
        except OSError as error:
            faults.append(f"{path.name} ({error.strerror or error})")
    if faults:
        raise MachineError(
            f"cannot write {', '.join(faults)} in {folder.path}. "
            f"Once that is put right, `accelci report {folder.path}` rebuilds the reports."
        )
