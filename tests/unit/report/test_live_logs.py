"""Output that arrives in any pieces is shown once and in order, and never with a secret."""

import random
from unittest.mock import Mock

import pytest

from accelci import events
from accelci.agent import live
from accelci.dispatch.executor.live_logs import LiveLogs
from accelci.dispatch.recording import Recording
from accelci.masking.mask import MASK
from accelci.masking.stream import StreamMask
from accelci.report.follow import LogFollower
from accelci.results.folder import RunFolder
from support.runs import attempt

SECRET = "hf_AbCdEfGhIjKlMnOpQrStUvWxYz"
WRAPPED = f"{SECRET[:9]}\n{' ' * 200}{SECRET[9:20]}\x1b[0m\r\n{SECRET[20:]}"


@pytest.mark.parametrize("seed", range(20))
def test_pieces(seed, tmp_path):
    rng, folder = random.Random(seed), RunFolder(tmp_path)
    MASK.clear()
    MASK.add(SECRET, "HF_TOKEN")
    output = "".join(rng.choice([f"{n} 中", SECRET, WRAPPED, "\n", "\n"]) for n in range(400)).encode() + b"\n"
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


@pytest.fixture
def stream():
    MASK.clear()
    MASK.add(SECRET, "HF_TOKEN")
    yield StreamMask()
    MASK.clear()


@pytest.mark.parametrize("cut", range(1, len(SECRET)))
def test_a_pause_within_a_wrapped_secret(stream, cut):
    pieces = [f"key {SECRET[:cut]}\n", "", f"{SECRET[cut:]} and h\n", ""]
    early = f"{SECRET[:cut]}\n" if cut < 4 else ""  # too little to hold a line back for
    assert b"".join(stream.take(piece.encode()) for piece in pieces).decode() == f"key {early}*** and h\n"


def test_a_flood_cuts_a_secret(stream, monkeypatch):
    monkeypatch.setattr(live, "LIVE_SECONDS", 0)
    output = live.LiveOutput()
    output.write(f"{SECRET[24:]}\n".encode() + b"x" * 300_000 + b"\nend\n")
    frames = [f"key {SECRET[:24]}".encode(), output.take_due()[1], output.take_due()[1]]
    assert b"".join(map(stream.take, frames)) == b"key ***\n[accelci: 300,007 bytes left out]\nend\n"
