"""What the parts of the survey share."""

import re
from pathlib import Path
from typing import Any

Keys = dict[str, Any]


def mentions(file: Path, pattern: str) -> bool:
    try:
        return re.search(pattern, file.read_text(errors="replace")) is not None
    except OSError:
        return False
