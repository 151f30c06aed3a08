"""`accelci doctor`: whether runners can run tests, and what to do where they cannot."""

from dataclasses import dataclass
from typing import Literal

from accelci.report.text import one_line

State = Literal["ok", "note", "problem", "to do", "done"]  # a note stops no run; the last two are of a change


@dataclass(frozen=True)
class Finding:
    """The result of one check, and how to mend what is wrong."""

    state: State
    check: str
    text: str
    remedy: str = ""  # empty where the text, being one of our errors, already gives it

    def __str__(self) -> str:
        line = f"  {self.state:<8} {self.check:<14} {one_line(self.text, 1500)}"
        return f"{line}\n{'':<25} -> {one_line(self.remedy, 1500)}" if self.remedy else line
