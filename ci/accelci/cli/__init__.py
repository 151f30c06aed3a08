"""The `accelci` command: arguments in, one call to `app`, text out.

Each command imports what it needs when it runs, so that `--help` stays quick.
"""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from accelci import __version__
from accelci.cli import admin, bisecting, hosts, inspecting, notifying, reporting, running, setting_up
from accelci.cli.suite_arguments import WithSuiteArguments
from accelci.errors import AccelciError
from accelci.masking.mask import MASK
from accelci.report.text import log_safe

_OBJECTS_PER_COLLECTION = 20_000  # modules and results are kept to the end, so there is little garbage to find

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _command in (
    *(running.run, running.plan, running.rerun, running.shell),
    *(inspecting.watch, inspecting.logs, inspecting.runs, inspecting.compare),
    *(reporting.merge, reporting.report, reporting.history, reporting.publish),
    bisecting.bisect,
    notifying.notify,
    *(hosts.status, hosts.cancel, hosts.drain),
    *(admin.init, admin.devices, admin.quarantine, admin.doctor, admin.clean, admin.schema),
    *(setting_up.setup_repo, setting_up.setup_host),
):
    # By itself, the list of commands would cut each sentence to one line.
    _about = (_command.__doc__ or "").partition("\n")[0].partition(". ")[0].removesuffix(".")
    app.command(short_help=f"{_about}.", cls=WithSuiteArguments if _command is running.run else None)(_command)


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
        super().write(log_safe(text))
        return len(text)


def main() -> None:
    MASK.clear()
    MASK.add_credentials(os.environ)
    if sys.argv[1:2] == ["notify"]:  # before a usage error can repeat an address
        MASK.add_addresses(" ".join(notifying.addresses_among(sys.argv[2:])))
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # Only `--verbose` shows the log. Python's default handlers would print warnings, and secrets with them.
    logging.getLogger("accelci").addHandler(logging.NullHandler())
    logging.getLogger("accelci").propagate = False
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            buffering = {"line_buffering": bool(stream.line_buffering), "write_through": stream.write_through}
            setattr(sys, name, _InertStream(stream.buffer, stream.encoding, "backslashreplace", None, **buffering))
    try:
        app(prog_name="accelci")
    except AccelciError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
