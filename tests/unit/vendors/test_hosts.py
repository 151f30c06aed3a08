"""Replays each `readings.json` in `hosts/`. They come from the bundles of `accelci doctor`."""

import json
from pathlib import Path

import pytest

from support.doctor import replayed

FILES = sorted(Path(__file__).with_name("hosts").glob("*.json"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_host_is_read_as_its_bundle_says(file):
    readings = json.loads(file.read_text())
    assert [*map(replayed, readings)] == [reading["devices"] for reading in readings] != []
