"""A line of commits with a flaky test, for searches that start no process."""

import random
from collections import defaultdict

from accelci.culprits.belief import Tally
from accelci.culprits.search import search


class NoisyHistory:
    """Commit 0 is the good end. The n-th trial of a commit has the same result in every search of one seed."""

    def __init__(self, seed, culprit, *, commits=120, rates=(0, 1), slots=8, unbuildable=(), budget=200):
        self.line = [str(number) for number in range(commits + 1)]
        self.seed, self.culprit, self.rates, self.unbuildable = seed, culprit, rates, unbuildable
        self.at_once, self.budget = slots, budget
        self.rounds = self.trials = 0
        self._tallies, self._dice = defaultdict(Tally), {}

    def fails(self, commit):
        if commit not in self._dice:
            self._dice[commit] = random.Random(f"{self.seed} {commit}")
        return self._dice[commit].random() < self.rates[self.culprit is not None and commit >= self.culprit]

    def tally(self, candidate):
        return self._tallies[candidate]

    def run(self, batch, suspects):
        if self.trials + sum(batch.values()) > self.budget:
            return False
        self.rounds += suspects is not None
        for candidate, count in batch.items():
            self.trials += count
            failed = sum(self.fails(int(candidate)) for _ in range(count))
            tally = None if int(candidate) in self.unbuildable else self._tallies[candidate]
            self._tallies[candidate] = tally and tally.plus(Tally(failed, count - failed))
        return True

    def search(self, history=Tally()):  # noqa: B008
        return search(self.line, self, history)

    def plain_bisection(self):
        """It checks each end once, trusts every trial, and steps aside from a commit that cannot be built."""
        self.trials += 2
        good, bad = 0, len(self.line) - 1
        if self.fails(good) or not self.fails(bad):
            return None
        skipped = set()
        while left := [commit for commit in range(good + 1, bad) if commit not in skipped]:
            commit = min(left, key=lambda each: abs(each - (good + bad) / 2))
            self.rounds, self.trials = self.rounds + 1, self.trials + 1
            if commit in self.unbuildable:
                skipped.add(commit)
            else:
                good, bad = (good, commit) if self.fails(commit) else (commit, bad)
        return bad if bad == good + 1 else None
