"""Writes the manual's tables of keys and options, and the workflow's JSON Schema. `make docs` runs it."""

import json
import re
from enum import Enum

import typer.main

from accelci.cli import app
from accelci.config import workflow
from accelci.config.schema import workflow_schema
from accelci.suites import PRESET_KINDS
from accelci.vendors import VENDORS
from support.project import REPOSITORY

BLOCK = re.compile(r"(<!-- generated:(\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    return "".join([f"| {header} | Meaning |\n|---|---|\n", *(f"| {name} | {text} |\n" for name, text in rows)])


def as_written(key, value):
    if key.endswith("timeout"):
        return next(f"{value // size}{unit}" for unit, size in (("h", 3600), ("m", 60), ("s", 1)) if value % size == 0)
    return value if isinstance(value, str) else json.dumps(value)


def key_table(properties, keys=None):
    rows = []
    for key in keys or properties:
        about = properties[key]
        default = f" Default: `{as_written(key, about['default'])}`." if "default" in about else ""
        rows.append((f"`{key}`", about["description"] + default))
    return table("Key", rows)


def option_row(option):
    default, value = option.default, option.metavar or "TEXT"
    if isinstance(default, Enum):
        default, value = default.value, "/".join(each.value for each in type(default))
    value = "" if option.is_flag else f" {value}"
    text = re.sub(r"(?<![\w`-])--[a-z][a-z-]*", r"`\g<0>`", option.help)
    return f"`{', '.join(option.opts)}{value}`", text + (f" Default: `{default}`." if default else "")


def commands():
    """An option that several commands share is described under the first."""
    sections, described = [], set()
    for name, command in typer.main.get_command(app).commands.items():
        usage = " ".join([name, *(each.metavar for each in command.params if each.param_type_name == "argument")])
        rows = [option_row(each) for each in command.params if each.param_type_name == "option"]
        own, shared = [row for row in rows if row not in described], [row[0] for row in rows if row in described]
        described.update(rows)
        also = f" It takes {', '.join(shared)} as above."
        text = f"### {name}\n\n`accelci {usage}`: {' '.join(command.help.split())}{also if shared else ''}\n"
        sections.append(f"{text}\n{table('Option', own)}" if own else text)
    return "\n".join(sections)


def current():
    """The text that each generated file must have."""
    schema = workflow_schema(VENDORS, PRESET_KINDS)
    runner, suite = (schema["$defs"][name]["properties"] for name in ("Runner", "Suite"))
    general = (*workflow._FOR_ANY_BACKEND, *workflow._FOR_CARDS)
    docker = [key for key in runner if key not in (*general, *workflow._ONLY_FOR_PODS)]
    shared = ", ".join(f"`{key}`" for key in docker if key in workflow._ALSO_FOR_PODS)
    blocks = {
        "workflow": key_table(schema["properties"]),
        "runner": key_table(runner, general),
        "docker": key_table(runner, docker),
        "kubernetes": f"{key_table(runner, workflow._ONLY_FOR_PODS)}\nIt also takes {shared}.\n",
        "suite": key_table(suite),
        "commands": commands(),
    }
    pages = {
        path: BLOCK.sub(lambda found: f"{found[1]}\n{blocks.pop(found[2])}\n{found[3]}", path.read_text())
        for path in (REPOSITORY / "docs/workflow.md", REPOSITORY / "docs/cli.md")
    }
    assert not blocks, f"no page has a place for {', '.join(blocks)}"
    return pages | {REPOSITORY / "docs/workflow.schema.json": json.dumps(schema, indent=2) + "\n"}


if __name__ == "__main__":
    for path, text in current().items():
        path.write_text(text)
