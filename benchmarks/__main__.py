"""Runs each benchmark on several seeds, and prints each ratio with its spread. Exits 1 if a median misses its bar."""

import argparse
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import bisection, cards, metrics, overheads, packing, recording
from benchmarks.measure import Figure, Harness

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(packing.packing, packing.containers, packing.ctest_packing, packing.shared_host, packing.simulation),
        packing.gangs,
        *(overheads.empty_tests, overheads.ctest_entries, overheads.merge, overheads.help_text, overheads.deepspeed),
        bisection.bisection,
        metrics.metrics,
        recording.recording,
    )
} | cards.BENCHMARKS


def _sample(name: str, seed: int) -> list[Figure]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        return list(BENCHMARKS[name](Harness(Path(folder)), seed))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(BENCHMARKS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {unknown.pop()}")
    rows: dict[str, list[Figure]] = {}
    for name in options.names or BENCHMARKS:
        for seed in options.seeds:
            # A command's peak memory starts at that of its parent, so each sample gets a new one.
            with ProcessPoolExecutor(1) as fresh:
                for figure in fresh.submit(_sample, name, seed).result():
                    print(f"seed {seed}: {figure.row}: {figure.value:.3g}  {figure.detail}", flush=True)
                    rows.setdefault(figure.row, []).append(figure)
    print("\n| Row | Median | Range | Bar | |\n|---|---|---|---|---|")
    missed = False
    for row, figures in rows.items():
        values, bar = [figure.value for figure in figures], figures[0].bar
        median = statistics.median(values)
        verdict = "" if bar is None else "met" if median <= bar else "missed"
        missed |= verdict == "missed"
        print(f"| {row} | {median:.3g} | {min(values):.3g} to {max(values):.3g} | {bar or ''} | {verdict} |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
