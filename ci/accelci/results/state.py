"""Where a machine keeps what outlives a run."""

import os
from pathlib import Path


def state_folder() -> Path:
    """``ACCELCI_STATE``, else ``accelci`` in the XDG state home. It may not exist yet."""
    if chosen := os.environ.get("ACCELCI_STATE"):
        return Path(chosen).expanduser().absolute()
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    return (home if home.is_absolute() else Path.home() / ".local" / "state") / "accelci"
