"""The reports in a run's folder."""

import contextlib
import re
from pathlib import Path

from accelci.errors import MachineError
from accelci.model import Run
from accelci.report.junit import junit_xml
from accelci.report.output import standard_output
from accelci.report.page.data import page_html
from accelci.results.folder import RunFolder, replacing, results_json

# How each begins, in every release.
_OURS = {
    ".json": re.compile(rb'\s*\{\s*"format"'),
    ".xml": re.compile(rb"<\?xml version='1.0' encoding='utf-8'\?>\n<testsuites name="),
    ".html": re.compile(
        rb"<!DOCTYPE html>\n<html lang=\"en\">\n.*?content=\"default-src 'none'; script-src 'sha", re.S
    ),
}


def _free(path: Path) -> Path:
    """The path itself, or another name where the user has a file of their own there."""
    if path.is_file() and not path.is_symlink():
        with contextlib.suppress(OSError), path.open("rb") as file:
            if not (head := file.read(512)) or _OURS[path.suffix].match(head):
                return path
    elif not path.is_symlink():
        return path
    return _free(path.with_suffix(f".accelci{path.suffix}"))


def own_reports(folder: RunFolder) -> list[Path]:
    """Where accelci's reports are, or would be written."""
    return [_free(path) for path in (folder.results, folder.junit, folder.page)]


def write_reports(run: Run, folder: RunFolder) -> None:
    """Writes each whole or not at all. One that cannot be written does not stop the others."""
    usual = folder.results, folder.junit, folder.page
    free = folder.results, folder.junit, folder.page = own_reports(folder)
    for path, other in zip(usual, free, strict=True):
        if other != path:
            standard_output().say(f"warning: accelci did not write {path}, so it stays. That report is in {other.name}")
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
