"""`index.html`: one file that opens with no server and no network. Its script draws it from the data that it holds."""

import base64
import hashlib
import html
import json
import re
import zlib
from importlib.resources import files
from typing import BinaryIO

from accelci.model import Run
from accelci.report.describe import run_in_words
from accelci.report.page.data import LEAST_CHARACTERS, Excerpts, page_data
from accelci.report.text import spelled
from accelci.results.folder import RunFolder

_PAGE_BYTES = 3_800_000  # of data; the page stays under 4 MB unless its names alone need more
_LEAST_EXCERPT_BYTES = 1_000_000
# Each after those whose constants it reads as it loads.
_SCRIPTS = (
    *("english", "chinese", "words", "dom", "address", "run", "parts", "output", "detail"),
    *("overview", "failures", "tests", "parity", "timeline", "changes", "versions", "main"),
)
_STYLES = ("theme", "frame", "parts", "views")
_IMPORT = re.compile(r'^import [^;]+ from "\./\w+\.js";\n', re.MULTILINE)


def write_page(run: Run, folder: RunFolder, file: BinaryIO) -> None:
    excerpts = Excerpts(folder)
    data = _packed(page_data(run, excerpts))
    # The scripts are modules. Without their imports, one after the other, they are one module.
    script = _IMPORT.sub("", "\n".join(_source(f"{name}.js") for name in _SCRIPTS))
    style = "\n".join(_source(f"{name}.css") for name in _STYLES)
    parts = {
        "title": html.escape(f"{spelled(run.info.workflow)}: {run.verdict}"),
        "summary": html.escape(run_in_words(run)),
        "script": script,
        "script_hash": _hash(script),
        "style": style,
        "style_hash": _hash(style),
        "data": data,
        "excerpts": _fitted(excerpts, max(_PAGE_BYTES - len(data), _LEAST_EXCERPT_BYTES)),
    }
    file.write(re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _source("page.html")).encode())


def _fitted(excerpts: Excerpts, room: int) -> str:
    """Every failure keeps an excerpt: where they do not fit, all get shorter."""
    limit = excerpts.first_limit()
    while len(packed := _packed(excerpts.cut_to(limit))) > room and limit > LEAST_CHARACTERS:
        limit = max(LEAST_CHARACTERS, int(limit * 0.9 * room / len(packed)))
    return packed


def _packed(value: object) -> str:
    """In base 64, nothing that a test says can be taken for markup."""
    text = json.dumps(value, separators=(",", ":"), check_circular=False, allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode(), 5)).decode()


def _source(name: str) -> str:
    return files(__name__).joinpath("static").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
