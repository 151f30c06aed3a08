"""`index.html`: one file that opens with no server and no network."""

import base64
import hashlib
from importlib.resources import files
from typing import BinaryIO
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from accelci.model import Run
from accelci.report import describe, text
from accelci.report.findings import by_cause, by_reason, findings_of
from accelci.report.logs import find_log, log_tail
from accelci.results.folder import RunFolder

_LOG_BYTES = 3_000


def _source(name: str) -> str:
    return files("accelci.report").joinpath(name).read_text(encoding="utf-8")


def _shown(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def write_page(run: Run, folder: RunFolder, file: BinaryIO) -> None:
    def log_link(log: str | None) -> str | None:
        path = find_log(folder, log)
        return quote(bytes(path.relative_to(folder.path.resolve()))) if path else None

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    style = _source("page.css")
    found = findings_of(run)
    page = environment.from_string(_source("page.html")).generate(
        run=run,
        started=text.utc(run.info.started, "%Y-%m-%d %H:%M UTC"),
        found=found,
        causes=by_cause(found.failures),
        reasons=by_reason(found.not_run),
        describe=describe,
        text=text,
        log_link=log_link,
        log_tail=lambda log: log_tail(folder, log, _LOG_BYTES),
        style=Markup(style),
        style_hash=Markup(base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()),
    )
    file.writelines(piece.encode() for piece in page)
