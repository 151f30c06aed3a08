"""An Actions runner's `.env`: read as the runner reads it, and edited without touching any other line."""

import re
from dataclasses import dataclass

HOOK_VARIABLE = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
_ENCODINGS = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}
_MARK = "\ufeff"
# Also as a shell would take it. The runner does not, but whoever wrote it meant that hook.
_HOOK_LINE = re.compile(rf"""\s*(?:export\s+)?{HOOK_VARIABLE}\s*=\s*["']?(.*?)["']?\s*""")


@dataclass(frozen=True)
class EnvFile:
    """The file's lines with their ends, and how it was saved."""

    lines: tuple[str, ...]
    encoding: str
    mark: str

    @classmethod
    def parse(cls, data: bytes) -> "EnvFile":
        encoding = _ENCODINGS.get(data[:2], "utf-8")
        text = data.decode(encoding, "surrogateescape")
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text.removeprefix(_MARK))
        return cls(tuple(lines), encoding, _MARK * text.startswith(_MARK))

    @property
    def variables(self) -> dict[str, str]:
        """The last line of a name wins, and no quote or space is removed."""
        parts = (line.rstrip("\r\n").partition("=") for line in self.lines if "\0" not in line)
        latest = {name: value for name, equals, value in parts if name and equals}
        return {name: value for name, value in latest.items() if value}

    @property
    def hooks(self) -> list[str]:
        return [found[1] for line in self.lines if (found := _HOOK_LINE.fullmatch(line)) and found[1]]

    def with_hook(self, script: str) -> bytes:
        """With one line for the hook, at the end."""
        end = "\r\n" if any(line.endswith("\r\n") for line in self.lines) else "\n"
        kept = "".join(line for line in self.lines if not _HOOK_LINE.fullmatch(line))
        kept += end * (kept[-1:] not in "\r\n")
        return f"{self.mark}{kept}{HOOK_VARIABLE}={script}{end}".encode(self.encoding, "surrogateescape")
