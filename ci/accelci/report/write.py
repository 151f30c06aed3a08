"""The reports in a run's folder."""

from accelci.errors import MachineError
from accelci.model import Run
from accelci.report.junit import junit_xml
from accelci.report.page.data import page_html
from accelci.results.folder import RunFolder, replacing, results_json


def write_reports(run: Run, folder: RunFolder) -> None:
    """Writes each whole or not at all. One that cannot be written does not stop the others."""
    files = {
        folder.results: results_json(run),
        folder.junit: junit_xml(run, folder),
        folder.page: page_html(run, folder),
    }
    faults = []
    for path, pieces in files.items():
        try:
            with replacing(path) as file:
                file.writelines(pieces)
        except OSError as error:
            faults.append(f"{path.name} ({error.strerror or error})")
    if faults:
        raise MachineError(
            f"cannot write {', '.join(faults)} in {folder.path}. "
            f"Once that is put right, `accelci report {folder.path}` rebuilds the reports."
        )
