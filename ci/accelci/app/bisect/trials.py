"""Runs a search's rounds within its budget, and says what its trials are evidence of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

from accelci import events
from accelci.app.bisect.one_round import Job, Round
from accelci.app.bisect.record import SearchRecord, Trial
from accelci.app.bisect.request import Request, several_tests
from accelci.app.checkouts import UnusableRevision, scratch_beside
from accelci.app.execute import PlannedRun, run_plan
from accelci.backends.kept_locks import kept_locks
from accelci.culprits import cards
from accelci.culprits.answer import Answer, Evidence
from accelci.culprits.belief import Tally, total
from accelci.culprits.cards import Place, Suspect
from accelci.model import Run
from accelci.report.text import duration, one_line, place, plural, spelled
from accelci.results.folder import RunFolder
from accelci.scheduler.resources import device_name

_MOST_AT_ONCE = 32  # each may be a checkout and a build
# After so many trials with no evidence and none with any, a candidate cannot be tested.
_PATIENCE = {"untestable": 1, "unclear": 2, "failed": 2, "machine": 3}
_CARD_TRIALS, _CARD_ROUNDS = 4, 5  # on each side, while one card is the suspect


@dataclass(frozen=True, kw_only=True)
class Candidates:
    """What the strings of one search stand for."""

    noun: str
    bad: str  # its failure is the one that is searched for
    planned: PlannedRun  # what each round is like
    job: Callable[[str], Job]  # raises UnusableRevision
    name: Callable[[str], str] = str
    after_round: Callable[[], None] = lambda: None
    one_each: bool = False  # no cell can repeat its trial


class TrialRunner:
    """Owns the trials of one search, and the budget that they use."""

    def __init__(self, request: Request, candidates: Candidates, record: SearchRecord) -> None:
        self._request, self.candidates, self._record = request, candidates, record
        self._progress, self._say = record.progress, request.say
        self._by_candidate: defaultdict[str, list[Trial]] = defaultdict(list)
        for trial in self._progress.trials:
            self._by_candidate[trial.candidate].append(trial)
        self._round: int | None = None
        self._lost_rounds = 0  # in a row, to the machines
        self._leases: dict[tuple[str, int], events.WorkerStarted] = {}  # by run and worker
        self._told: set[str] = set()
        self.stopped = ""  # why it can run no more
        if self._progress.trials:
            self._say(f"going on with the search that has had {plural(len(self._progress.trials), 'trial')}")

    # What the trials show.

    @property
    def at_once(self) -> int:
        return min(len(self._progress.places) or 2, _MOST_AT_ONCE)

    @property
    def _failure(self) -> Trial | None:
        """One of those that the bad end has had most often."""
        failed = [trial for trial in self._by_candidate[self.candidates.bad] if trial.result == "failed"]
        failed = failed or [trial for trial in self._progress.trials if trial.result == "failed"]
        counts = Counter(trial.signature for trial in failed)
        return max(failed, key=lambda trial: counts[trial.signature], default=None)

    @property
    def failure_message(self) -> str:
        return failure.message if (failure := self._failure) else ""

    def _is_evidence(self, trial: Trial) -> bool:
        failure = self._failure if trial.result == "failed" else None
        return trial.result == "passed" or (failure is not None and trial.signature == failure.signature)

    def _tally(self, trials: Iterable[Trial]) -> Tally:
        results = Counter(trial.result for trial in trials if self._is_evidence(trial))
        return Tally(results["failed"], results["passed"])

    def tally(self, candidate: str) -> Tally | None:
        trials = self._by_candidate.get(candidate, [])
        tally = self._tally(trials)
        return None if not any(tally) and sum(1 / _PATIENCE[trial.result] for trial in trials) >= 1 else tally

    def no_evidence(self, candidate: str) -> tuple[str, ...]:
        """Why each such trial is none."""
        trials = self._by_candidate[candidate]
        return tuple(self._in_words(trial) for trial in trials if not self._is_evidence(trial))

    def _in_words(self, trial: Trial) -> str:
        if trial.result == "failed":
            return f"{'failed' if self._is_evidence(trial) else 'another failure'}: {trial.message}"
        return f"a machine's fault: {trial.message}" if trial.result == "machine" else trial.message or trial.result

    @property
    def _rounds(self) -> int:
        return max((trial.round or 0 for trial in self._progress.trials), default=0)

    def completed(self, answer: Answer, line: Iterable[str] = ()) -> Answer:
        """With the evidence, in the order of `line`, and with the cost. The search can go on only if it was stopped."""
        self._record.finished = not self.stopped
        tallies = {each: self._tally(self._by_candidate.get(each, ())) for each in (*line, *self._by_candidate)}
        evidence = (
            Evidence(candidate=self.candidates.name(each), **tally._asdict(), no_evidence=self.no_evidence(each))
            for each, tally in tallies.items()
            if self._by_candidate.get(each)
        )
        return replace(
            answer,
            rounds=self._rounds,
            runs=len(self._progress.trials),
            test=self._progress.test or self._request.test,
            cell=self.candidates.planned.plan.selected[-1].name,
            failure=self.failure_message,
            card_seconds=round(self._progress.card_seconds, 1),
            evidence=tuple(evidence),
        )

    # The cards.

    def check_cards(self, candidate: str, other_end: str) -> Suspect | None:
        """Tries the candidate in each place, and then a suspect against the rest. Returns it if it is the cause."""
        if not self._progress.places:
            self.run({candidate: 1, other_end: 1}, None)
        places = self._progress.places
        if len(set(places)) < 2 or self.tally(candidate) is None:
            return None
        tried = [trial.place for trial in self._by_candidate[candidate] if self._is_evidence(trial)]
        if untried := [each for each in places if not any(map(each.meets, tried))]:
            self._run_in([(each, 1) for each in untried], candidate, "checking the cards")
        for left in reversed(range(_CARD_ROUNDS + 1)):
            tallies = defaultdict[Place, Tally](Tally)
            for trial in filter(self._is_evidence, self._by_candidate[candidate]):
                tallies[trial.place] = total([tallies[trial.place], self._tally([trial])])
            suspect = cards.suspect_among(tallies)
            if suspect is None or suspect.probability >= cards.SURE:
                return suspect
            others = Counter(islice(cycle(each for each in places if not suspect.place.meets(each)), _CARD_TRIALS))
            title = f"checking {place(*suspect.place)} against the others"
            if not left or not self._run_in([(suspect.place, _CARD_TRIALS), *others.items()], candidate, title):
                break
        return None

    def _run_in(self, counts: Sequence[tuple[Place, int]], candidate: str, title: str) -> bool:
        vendor = self.candidates.planned.plan.selected[-1].runner.vendor
        chips = {(each.host, device) for each in self._progress.places for device in each.devices}

        def all_but(kept: Place) -> frozenset[tuple[str, str]]:
            others = ((host, chip) for host, chip in chips if not kept.meets(Place(host, (chip,))))
            return frozenset((host, device_name(vendor, chip)) for host, chip in others)

        return self._run([(candidate, count, all_but(each)) for each, count in counts], title, None)

    # The rounds.

    def run(self, batch: Mapping[str, int], suspects: int | None) -> bool:
        number = None if suspects is None else self._rounds + 1
        title = (
            f"round {number}: {plural(suspects, self.candidates.noun)} in question" if suspects else "checking the ends"
        )
        return self._run([(candidate, count, frozenset()) for candidate, count in batch.items()], title, number)

    def _why_stop(self) -> str:
        request, progress = self._request, self._progress
        if request.cancel.signal:
            return "it was cancelled"
        if progress.card_seconds >= request.card_seconds:
            return f"it has used its {duration(request.card_seconds)} of card time (--budget)"
        if len(progress.trials) >= request.most_trials:
            return f"it has had its {request.most_trials} trials (--max-trials)"
        return f"no trial can run: {progress.trials[-1].message}" if self._lost_rounds > 1 else ""

    def _run(
        self, wanted: Sequence[tuple[str, int, frozenset[tuple[str, str]]]], title: str, number: int | None
    ) -> bool:
        if why := self._why_stop():
            self.stopped = why
            return False
        trials, self._round = self._progress.trials, number
        before, room = len(trials), self._request.most_trials - len(trials)
        self._say(
            f"{title} ({plural(before, 'trial')} and {duration(self._progress.card_seconds)} of card time so far)"
        )
        jobs: list[Job] = []
        made: dict[str, Job] = {}
        try:
            for candidate, asked, avoid in wanted:
                room -= (count := min(asked, room))
                try:
                    if count and not self._request.cancel.signal:
                        job = made[candidate] = made.get(candidate) or self.candidates.job(candidate)
                        counts = [1] * count if self.candidates.one_each else [count]
                        jobs += (replace(job, count=each, avoid=avoid) for each in counts)
                except UnusableRevision as error:
                    self._note(Trial(candidate=candidate, result="untestable", message=one_line(str(error))))
            if jobs:
                self._run_jobs(jobs)
        finally:
            self.candidates.after_round()
            kept_locks.release()  # so that the next round's builds get the same paths, and none piles up
        lost = trials[before:] and all(trial.result == "machine" for trial in trials[before:])
        self._lost_rounds = self._lost_rounds + 1 if lost else 0
        return True

    def _run_jobs(self, jobs: Sequence[Job]) -> None:
        with scratch_beside(self._request.workspace.top) as scratch:
            folder = RunFolder.create("", scratch)
            this = Round(jobs, self._progress.test or self._request.test, folder, self._note)

            def hear(event: events.Event) -> None:
                self._hear(event)
                this.hear(event)

            run = run_plan(this.planned(self.candidates.planned), self._request.cancel, hear, folder)
        listed = sorted(this.matching.items(), key=lambda each: this.jobs[each[0]].candidate != self.candidates.bad)
        self._settle_test(next((tests for _, tests in listed if tests), []))
        this.conclude(run, self._progress.test or self._request.test)
        if self._progress.test and not self._progress.places and not run.signal:
            places = self._places_in(run, this.width)
            self._progress.places = places if this.nodes == 1 else [Place("")] * max(len(places) // this.nodes, 1)
        self._record.save()

    def _settle_test(self, tests: list[str]) -> None:
        """`tests` are those that the user's name has matched."""
        if tests and not self._progress.test:
            if len(tests) > 1:
                self._record.finished = True
                raise several_tests(self._request.test, tests)
            self._progress.test = tests[0]

    def _places_in(self, run: Run, width: int) -> list[Place]:
        runner = self.candidates.planned.plan.selected[-1].runner
        if runner.backend == "kubernetes":  # the cluster chooses the cards
            return [Place("")] * runner.max_pods
        withheld = {(card.host, card.device) for card in run.withheld}
        usable = [
            (each.host, [device for device in each.devices if (each.host, device) not in withheld])
            for each in run.cards
            if each.vendor == runner.vendor
        ]
        found = [Place(host, tuple(ids[at : at + width])) for host, ids in usable for at in range(0, len(ids), width)]
        return [each for each in found if len(each.devices) == width] or found[:1]

    def _hear(self, event: events.Event, run: str = "") -> None:
        match event:
            case events.WorkerStarted():
                self._leases[run, event.worker] = event
            case events.WorkerEnded() if started := self._leases.pop((run, event.worker), None):
                self._progress.card_seconds += (event.at - started.at) * len(started.devices)
            case events.Notice(level="info", text=text) if text not in self._told:
                self._told.add(text)
                self._say(f"  {one_line(text)}")

    def _note(self, trial: Trial) -> None:
        trial = replace(trial, round=self._round)
        self._progress.trials.append(trial)
        self._by_candidate[trial.candidate].append(trial)
        self._record.save()
        where = f" on {place(*trial.place)}" if trial.place.host else ""
        self._say(f"  {spelled(self.candidates.name(trial.candidate))}{where}: {self._in_words(trial)}")
