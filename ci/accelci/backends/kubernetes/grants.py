"""Which cards a device plugin has given to a pod, as far as that shows inside."""

import re

from accelci.protocol.client import AgentClient

# The nodes of whole cards, and the variable that instructs the vendor's container runtime.
_SIGNS = {
    "ascend": (r"davinci([0-9]{1,2})", "ASCEND_VISIBLE_DEVICES"),
    "mlu": (r"cambricon_dev([0-9]+)", "CAMBRICON_VISIBLE_DEVICES"),
    "nvidia": (None, "NVIDIA_VISIBLE_DEVICES"),  # a node's number is not nvidia-smi's index
}
_LIST_NODES = "cd /dev; echo *"


def card_ids(agent: AgentClient, vendor: str, count: int) -> list[int]:
    """Physical ids. None at all, unless they are as many as were granted."""
    node, variable = _SIGNS.get(vendor, (None, ""))
    found: set[int] = set()
    if node:
        agent.spawn(["/bin/sh", "-c", _LIST_NODES], cwd="/", env={})
        while (frame := agent.receive(None)) and frame[0]["op"] != "exited":
            pass
        assert frame
        names = agent.exit_of(frame).output.decode(errors="replace").split()
        found = {int(match[1]) for name in names if (match := re.fullmatch(node, name))}
    if len(found) != count and re.fullmatch(r"[0-9]{1,6}(,[0-9]{1,6})*", agent.environ.get(variable, "")):
        found = set(map(int, agent.environ[variable].split(",")))
    return sorted(found) if len(found) == count else []
