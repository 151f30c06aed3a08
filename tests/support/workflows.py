"""Loading workflows in this process, for tests that try many of them."""

from pathlib import Path

import pytest

from accelci.errors import UsageError
from accelci.model import Selection
from accelci.plan.load import load_plan


def plan(project, text=None, done=(), **selection):
    file = project.root / "accelci.yaml" if text is None else project.write("accelci.yaml", text)
    return load_plan(file, Selection(**selection), done=done)


def refusal(project, text=None, **selection):
    """The error's message, with paths from the project's root."""
    with pytest.raises(UsageError) as refused:
        plan(project, text, **selection)
    return str(refused.value).replace(f"{Path(project.root).resolve()}/", "")


def names(cells):
    return [cell.name for cell in cells]
