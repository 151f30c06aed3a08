"""`index.html`: one file that opens with no server and no network. Its script draws it from the data that it holds."""

import base64
import hashlib
import html
import re
from collections.abc import Iterator
from importlib.resources import files

from accelci.model import Run
from accelci.report.findings import run_in_words
from accelci.report.page.data import Excerpts, packed, page_data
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


def page_html(run: Run, folder: RunFolder) -> Iterator[bytes]:
    excerpts = Excerpts(folder)
    data = packed(page_data(run, excerpts))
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
        "excerpts": excerpts.packed_within(max(_PAGE_BYTES - len(data), _LEAST_EXCERPT_BYTES)),
    }
    yield re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], _source("page.html")).encode()


def _source(name: str) -> str:
    return files(__name__).joinpath("static").joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
