"""The parts of the manual that copy something else."""

import re

from support import reference
from support.project import REPOSITORY


def test_the_generated_tables_are_current():
    assert [path.name for path, text in reference.current().items() if path.read_text() != text] == [], "run make docs"


def test_the_chinese_tutorial_has_the_same_commands():
    pages = [(REPOSITORY / "docs" / name).read_text() for name in ("tutorial.md", "tutorial.zh-CN.md")]
    english, chinese = (re.findall(r"```.*?```", page, re.DOTALL) for page in pages)
    assert english
    assert chinese == english
