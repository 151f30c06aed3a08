"""The `accelci` command."""

import gc
import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from accelci import __version__
from accelci.cli import commands
from accelci.errors import AccelciError
from accelci.report.text import inert

_OBJECTS_PER_COLLECTION = 20_000  # modules and results are kept to the end, so there is little garbage to find

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command()(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"accelci {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run test suites on leased accelerator cards, and say truthfully what happened."""


class _InertStream(io.TextIOWrapper):
    """Whatever is printed may hold users' text. What is meant as a command goes through `Output.write`."""

    def write(self, text: str) -> int:
        super().write(inert(text))
        return len(text)


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            buffering = {"line_buffering": bool(stream.line_buffering), "write_through": stream.write_through}
            setattr(sys, name, _InertStream(stream.buffer, stream.encoding, "backslashreplace", None, **buffering))
    try:
        app(prog_name="accelci")
    except AccelciError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
