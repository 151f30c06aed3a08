"""runc, but a privileged container does not ask for a capability that this machine lacks."""

import json
import os
import sys
from pathlib import Path

CAP_SYS_RESOURCE = 24  # the one that sandboxed machines withhold

if "--bundle" in sys.argv:
    file = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
    spec = json.loads(file.read_text())
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if not int(status["CapBnd"], 16) >> CAP_SYS_RESOURCE & 1:
        for names in spec["process"]["capabilities"].values():
            names[:] = [name for name in names if name != "CAP_SYS_RESOURCE"]
    file.write_text(json.dumps(spec))
os.execvp("runc", ["runc", *sys.argv[1:]])
