"""Plays seeded scenarios with real processes, kills one in most of them, and counts broken promises. Needs the rig."""

import argparse
import itertools
import queue
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig.host import Rig
from soak.scenario import Scenario
from soak.trial import PROMISES, Trial


def scenarios(seed, runs):
    """As many as have that number of `run` and `rerun` commands."""
    for scenario in map(Scenario, itertools.count(seed)):
        if runs <= 0:
            return
        runs -= scenario.runs
        yield scenario


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="how many times `run` or `rerun` is started")
    parser.add_argument("--seed", type=int, default=0, help="of the first scenario. With --runs 1, the only one")
    parser.add_argument("--hosts", type=int, default=2, help="lock folders, each shared by two scenarios at a time")
    options = parser.parse_args()
    chosen, began = list(scenarios(options.seed, options.runs)), time.monotonic()
    with Rig.start() as rig, tempfile.TemporaryDirectory(prefix="soak-") as folder:
        places = queue.SimpleQueue()
        for number in range(2 * options.hosts):
            Path(folder, str(number // 2), "cards").mkdir(parents=True, exist_ok=True)
            places.put(Path(folder, str(number // 2)))

        def play(scenario):
            host = places.get()
            try:
                return Trial(scenario, rig, host).play()
            finally:
                places.put(host)

        with ThreadPoolExecutor(2 * options.hosts) as pool:
            counts = sum(pool.map(play, chosen), Counter())
        counts["leftover containers"] += len(rig.containers())
    features = Counter(feature for scenario in chosen for feature in scenario.features)
    print(f"{len(chosen)} scenarios in {time.monotonic() - began:.0f} s")
    print(", ".join(f"{name}: {count}" for name, count in sorted(features.items())))
    print(", ".join(f"{name}: {count}" for name, count in sorted(counts.items()) if name not in PROMISES))
    for promise in PROMISES:
        print(f"{promise}: {counts[promise]}")
    planned = Counter(scenario.victim for scenario in chosen if scenario.victim)
    if missed := [victim for victim, count in planned.items() if count > 5 and not counts[f"kills of: {victim}"]]:
        print(f"never found to kill: {', '.join(missed)}")
    return int(any(counts[promise] for promise in PROMISES) or bool(missed))


if __name__ == "__main__":
    sys.exit(main())
