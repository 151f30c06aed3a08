"""CTest's words for how an entry ended, which its three formats share."""

from accelci.model import Outcome

_CRASHES = (
    "timeout",
    "segfault",
    "exception",
    "subprocess",
    "child ",
    "illegal",
    "interrupt",
    "numerical",
    "other_fault",
    "bad_command",
    "bus error",
    "sig",
    "not run",
    "failed to start",
)


def of_failure(reason: str) -> Outcome:
    return "error" if reason.lower().startswith(_CRASHES) else "failed"


def of_not_run(reason: str) -> Outcome:
    """CTest reports a missing program, file, fixture or resource in the same way as a skip."""
    return "skipped" if reason.lower().startswith(("skip", "disabled")) else "error"
