"""A host that answers from a script, for testing a vendor without any process."""

from accelci.errors import MachineError


class ScriptedMachine:
    def __init__(self, answers, nodes=(), cores=1, failures=None):
        self._failures = failures or {}
        self._answers = answers
        self._nodes = nodes
        self._cores = cores

    @classmethod
    def nvidia(cls, gpus, processes="gpu_uuid, pid\n"):
        return cls(
            {
                "nvidia-smi --query-gpu=index,uuid,name,memory.used,memory.total --format=csv": gpus,
                "nvidia-smi --query-compute-apps=gpu_uuid,pid --format=csv": processes,
            }
        )

    @classmethod
    def replaying(cls, reading):
        """One entry of `readings.json`, from a doctor's bundle."""
        return cls(reading["answers"], reading["nodes"], failures=reading["failures"])

    def run_tool(self, argv):
        command = " ".join(argv)
        if command not in self._answers:
            raise MachineError(self._failures.get(command, f"`{command}` failed"))
        return self._answers[command]

    def owning_groups(self, paths):
        return {path: 0 for path in paths if path in self._nodes}

    def cores(self):
        return self._cores
