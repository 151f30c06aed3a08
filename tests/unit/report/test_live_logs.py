"""Output that arrives in any pieces is shown once and in order, and never with a secret."""

import random
from unittest.mock import Mock

import pytest

from accelci import events
from accelci.dispatch.executor.live_logs import LiveLogs
from accelci.dispatch.recording import Recording
from accelci.masking.mask import MASK
from accelci.report.follow import LogFollower
from accelci.results.folder import RunFolder
from support.runs import attempt

SECRET = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz"


@pytest.mark.parametrize("seed", range(20))
def test_pieces(seed, tmp_path):
    rng, folder = random.Random(seed), RunFolder(tmp_path)
    MASK.clear()
    MASK.add(SECRET, "HF_TOKEN")
    output = "".join(rng.choice([f"{n} 中", SECRET, "\n", "\n"]) for n in range(400)).encode() + b"\n"
    follower, shown = LogFollower(folder), []
    recording = Recording(folder, Mock())
    logs = LiveLogs("unit", recording, lambda event: shown.extend(follower.on_event(event)))
    cuts = sorted(rng.sample(range(len(output)), 60))
    for start, end in zip([0, *cuts], cuts, strict=False):
        logs.add("t", output[start:end])
        if rng.random() < 0.5:
            logs.add("t", b"")
        shown += follower.new_lines()
    assert shown
    finished = attempt("passed", log=logs.finish("t", output))
    shown += follower.on_event(events.AttemptFinished(worker=1, cell="unit", test="t", attempt=finished, final=True))
    recording.close()
    assert "\n".join(shown[1:]) + "\n" == MASK.output(output).decode()
    MASK.clear()
