"""Plays seeded scenarios on all cores, and counts the verdicts that differ from the model's."""

import argparse
import gc
import multiprocessing
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from verdict_model.generator import generate
from verdict_model.mutations import MUTATIONS, scenarios_to_catch
from verdict_model.play import FAULTS, play
from verdict_model.shrink import in_short, shrink

_SEEDS_A_TASK, _SEEDS_SHOWN, _CPU_SECONDS_A_SCENARIO = 50, 200, 10


def _give_up(*_):
    raise TimeoutError("the scenario does not end")


def _play_seeds(seeds):
    signal.signal(signal.SIGVTALRM, _give_up)
    gc.set_threshold(50_000)  # a fifth quicker
    counts, faults = Counter(), []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in seeds:
            signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS_A_SCENARIO)
            report = play(generate(seed), Path(scratch))
            counts.update(report.counts)
            counts.update({kind for kind, _ in report.faults})
            faults += [f"seed {seed}: {text.splitlines()[-1]}" for _, text in report.faults[:1]]
    return counts, faults


def play_all(seeds, jobs):
    counts, shown, began = Counter(), 0, time.monotonic()
    tasks = [seeds[start : start + _SEEDS_A_TASK] for start in range(0, len(seeds), _SEEDS_A_TASK)]
    with multiprocessing.Pool(jobs) as pool:
        for more, faults in pool.imap(_play_seeds, tasks):
            counts.update(more)
            for fault in faults[: _SEEDS_SHOWN - shown]:
                print(fault, flush=True)
                shown += 1
            if counts["scenarios"] % 5_000 == 0:
                print(f"{counts['scenarios']:,} played", flush=True)
    green, other = counts["green"], counts["not green"]
    print(f"{counts['scenarios']:,} scenarios in {time.monotonic() - began:,.0f} s")
    print(f"{green + other:,} verdicts compared: {green:,} green, {other:,} not green")
    print(", ".join(f"{counts[kind]:,} {kind}" for kind in FAULTS))
    return shown > 0


def _catch(task):
    with tempfile.TemporaryDirectory() as scratch:
        return scenarios_to_catch(*task, Path(scratch))


def try_mutations(seeds, jobs):
    missed = 0
    with multiprocessing.Pool(jobs) as pool:
        for name, count in zip(MUTATIONS, pool.imap(_catch, [(name, seeds) for name in MUTATIONS]), strict=True):
            print(f"{name}: " + (f"caught by scenario {count:,}" if count else "NOT CAUGHT"), flush=True)
            missed += not count
    return missed > 0


def replay(seed):
    with tempfile.TemporaryDirectory() as name:
        scenario, scratch = generate(seed), Path(name)
        if faults := play(scenario, scratch).faults:
            scenario = shrink(scenario, lambda each: faults[0][0] in dict(play(each, scratch).faults))
        print(in_short(scenario))
        for kind, text in play(scenario, scratch, print).faults:
            print(f"{kind}: {text}")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, help="by default, one for each core")
    parser.add_argument("--seed", type=int, help="show each step of this scenario; a faulty one is made small first")
    parser.add_argument("--mutations", action="store_true", help="break accelci on purpose, in one way after another")
    given = parser.parse_args()
    if given.seed is not None:
        sys.exit(replay(given.seed))
    seeds = range(given.first, given.first + given.scenarios)
    sys.exit((try_mutations if given.mutations else play_all)(seeds, given.jobs))
