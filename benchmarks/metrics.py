"""How often the comparison of metrics is wrong, and what it costs, beside two other rules on the same data."""

import statistics
from collections.abc import Iterable, Iterator

from benchmarks.measure import Figure, Harness
from support.metric_simulation import TOLERANCE, simulate


def _percent(hits: Iterable[bool]) -> float:
    return 100 * statistics.mean(map(bool, hits))


def metrics(harness: Harness, seed: int) -> Iterator[Figure]:
    for count, runs in ((10, 1000), (200, 200)):
        judged = [simulate(f"{seed} {count} {run}", [0] * count) for run in range(runs)]
        row = f"{count} unchanged metrics"
        yield Figure(f"{row}: % of runs red", _percent("worse" in run.verdicts for run in judged), 1, f"{runs} runs")
        yield Figure(f"{row}: the same by one sample", _percent(any(run.by_one_sample) for run in judged))
        yield Figure(f"{row}: the same by asv", _percent(any(run.by_asv) for run in judged))
        yield Figure(f"{row}: median pairs", statistics.median(n for run in judged for n in run.pairs), 25)
    judged = [simulate(f"{seed} loss {run}", [0.07, *[0] * 9]) for run in range(500)]
    row = "A 7% loss among 10"
    yield Figure(f"{row}: % missed", _percent(run.verdicts[0] != "worse" for run in judged), 5, "500 runs")
    yield Figure(f"{row}: the same by one sample", _percent(not run.by_one_sample[0] for run in judged))
    yield Figure(f"{row}: the same by asv", _percent(not run.by_asv[0] for run in judged))
    yield Figure(f"{row}: median pairs", statistics.median(run.pairs[0] for run in judged))
    judged = [simulate(f"{seed} edge {run}", [TOLERANCE] * 10) for run in range(300)]
    row = "10 losses of just the tolerance"
    yield Figure(f"{row}: % of runs red", _percent("worse" in run.verdicts for run in judged), 1, "300 runs")
    yield Figure(f"{row}: % called the same", _percent(each == "same" for run in judged for each in run.verdicts), 5)
