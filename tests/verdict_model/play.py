"""Plays a scenario on accelci and on the model, and compares the two after each command."""

import random
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace

from accelci import events
from accelci.errors import UsageError
from verdict_model import histories, invariants
from verdict_model.commands import Commands
from verdict_model.rule import judge, unmatched_names
from verdict_model.scenario import Edit, Merge, Rerun, Run, Source, Test, Undo
from verdict_model.shrink import in_short
from verdict_model.world import Scripts, World

FAULTS = ("false greens", "false reds", "other differences", "crashes")
_MOST_RERUNS = 2  # one that is green needs no more


@dataclass
class Report:
    """What was compared, and each fault as its kind from FAULTS and its description."""

    counts: Counter = field(default_factory=Counter)
    verdicts: dict[int, str] = field(default_factory=dict)  # accelci's, by run
    faults: list[tuple[str, str]] = field(default_factory=list)


def play(scenario, scratch, say=None):
    """It stops at the first command that shows a fault."""
    report = Report(Counter(scenarios=1))
    with Commands(scratch, random.Random(scenario.seed)).installed() as commands:
        try:
            _Player(scenario, commands, report, say).play()
        except Exception:
            report.faults.append(("crashes", traceback.format_exc()))
    return report


class _Player:
    """Owns the source, and the history behind each stored run, as a scenario goes on."""

    def __init__(self, scenario, commands, report, say):
        self._scenario, self._commands, self._report, self._say = scenario, commands, report, say
        self._sources = [Source({cell.name: cell for cell in scenario.cells}, 1, 1)]
        self._histories, self._scripts, self._ran_on_base = {}, Scripts(), frozenset()
        self._random = random.Random(scenario.seed)
        self._last = None  # the step that made the last run

    def play(self):
        if self._scenario.baseline:
            self._run_base_branch()
        for number, step in enumerate(self._scenario.steps, 2):
            match step:
                case Edit():
                    self._sources.append(self._sources[-1].edited(step, number))
                case Undo():
                    self._sources = self._sources[:-1] or self._sources
                case Merge():
                    self._merge_in_several_ways(step)
                case _:
                    self._run(step)
            if self._say and isinstance(step, Edit | Undo):
                self._say(in_short(step))
            if self._report.faults:
                return
        if self._last:
            self._rerun_until_green()

    def _run_base_branch(self):
        cells = {
            cell.name: type(cell)(cell.name, tuple(Test(test.name) for test in cell.tests))
            for cell in self._scenario.cells
        }
        self._sources.append(Source(cells))
        self._run(Run(0))
        self._sources.pop()
        self._commands.baseline, self._last = self._commands.folder(0).run, None
        self._ran_on_base = frozenset((cell.name, test.name) for cell in cells.values() for test in cell.tests)

    def _run(self, step):
        source, rerun = self._sources[-1], isinstance(step, Rerun)
        inputs = [self._histories.get(number) for number in ([step.of] if rerun else step.with_runs)]
        if None in inputs:
            return
        try:
            planned = (self._commands.plan_rerun if rerun else self._commands.plan_run)(step, source)
        except UsageError as error:
            if not histories.may_be_refused(step, source, inputs):
                self._fault("false reds", step, f"it was refused: {error}")
            return
        ran = {cell.name for cell in planned.plan.selected}
        history = (histories.start_rerun if rerun else histories.start_run)(step, source, ran, inputs)
        own = [session for session in history.sessions if session.run == step.out]
        world = World(planned, own, step, self._scripts, self._scenario.cards, self._scenario.seed + step.out)
        for event in planned.carry(self._commands.folder(step.out)):
            world.record(event)
        world.run()
        for fault in [fault for fault in step.faults if fault.kind == "kill"][:1]:
            world.keep_only(1 + (len(world.events) - 1) * fault.at // 100)
        world.close_sessions()
        end = world.events[-1]
        history = replace(history, cancelled=not isinstance(end, events.RunFinished) or end.signal is not None)
        if not isinstance(end, events.RunFinished):
            step, history = replace(step, without_baseline=True), histories.killed(history, source, *world.progress())
        run = self._commands.store(step, world.events, planned.compared)
        judgements = self._compare(step, run, histories.ended(history))
        if not (step.faults or step.max_failures or (rerun and inputs[0].sources != {source})):
            for session in (each for each in own if each.listing is not None and each.cell.name in judgements):
                if not session.early_failures and not (rerun and step.variable):
                    for text in invariants.unfinished_work(
                        session, judgements[session.cell.name], history.asked.repeat
                    ):
                        self._fault("false reds", step, f"{session.cell.name} left work undone: {text}")

    def _merge(self, step):
        """Returns what has passed."""
        history = histories.merged(step, self._sources[0], [self._histories[number] for number in step.of])
        run = self._commands.merge(step)
        self._compare(step, run, history)
        return {name for name, verdict in _verdicts(run).items() if verdict == "passed"}

    def _merge_in_several_ways(self, step):
        """A chain of merges, and an input that is given twice, must agree with one merge."""
        step = replace(step, of=tuple(number for number in step.of if number in self._histories))
        if not step.of:
            return
        chained = None
        if self._random.random() < (0.6 if len(step.of) > 2 else 0.2):
            first = tuple(self._random.sample(step.of, self._random.randint(1, max(1, len(step.of) - 1))))
            rest = tuple(number for number in step.of if number not in first or self._random.random() < 0.3)
            self._merge(replace(step, out=-step.out, of=first))
            chained = self._merge(replace(step, out=-step.out - 1000, of=(-step.out, *rest)))
        at_once = self._merge(step)
        # Without a baseline, a merge knows only the new skips that its own inputs found.
        if chained not in (None, at_once) and not step.without_baseline:
            self._fault("other differences", step, f"it passes {at_once}, but in a chain {chained}")

    def _rerun_until_green(self):
        """With no fault left and tests that all pass, no run stays red for ever."""
        self._scripts.healed, step = True, self._last
        history = self._histories[step.out]
        variables = {session.scope.variable for session in history.sessions}
        variable = variables.pop() if len(variables) == 1 and not (history.merged or history.taken) else ""
        for number in range(_MOST_RERUNS + 1):
            history = self._histories[step.out]
            verdict, judgements = judge(history)
            if (
                self._report.faults
                or verdict == "passed"
                or (number and invariants.can_never_pass(history, judgements))
            ):
                return
            if number < _MOST_RERUNS:
                step = Rerun(100 + number, step.out, variable=variable)
                self._run(step)
        self._fault("false reds", step, f"it stays red for ever: {_reasons(judgements)}")

    def _compare(self, step, run, history):
        if not step.without_baseline:
            history = replace(history, must_not_skip=history.must_not_skip | self._ran_on_base)
        self._histories[step.out], self._last = history, step
        verdict, judgements = judge(history)
        wanted, found = {"the run": verdict} | {name: each.verdict for name, each in judgements.items()}, _verdicts(run)
        if unmatched_names(history):  # any cell may show that the run owes them
            wanted |= {cell.name: found[cell.name] for cell in run.cells if wanted.get(cell.name, "passed") == "passed"}
        self._report.verdicts[step.out] = run.verdict
        self._report.counts.update("green" if each == "passed" else "not green" for each in wanted.values())
        if self._say:
            self._explain(step, run, history, judgements)
        for name in (name for name in wanted | found if wanted.get(name) != found.get(name)):
            pair = found.get(name), wanted.get(name)
            kind = "false greens" if pair[0] == "passed" else "false reds" if pair[1] == "passed" else FAULTS[2]
            self._fault(kind, step, f"{name} is {pair[0]}, and must be {pair[1]}: {_reasons(judgements)}")
        for name in (name for name in history.cells if found.get(name) == "passed"):
            for text in invariants.unearned_green(history, name):
                self._fault("false greens", step, f"{name} is green, but {text}")
        return judgements

    def _fault(self, kind, step, text):
        self._report.faults.append((kind, f"{type(step).__name__} {step.out}: {text}"))

    def _explain(self, step, run, history, judgements):
        self._say(in_short(step))
        for session in (session for session in history.sessions if session.run == step.out):
            processes = {id(each.process): each.process for each in session.executions}.values()
            ran = " | ".join(", ".join(f"{each.test} {each.did}" for each in process) for process in processes)
            steps = [*session.early_failures, *session.late_failures, *["exit unseen"] * session.lost_exits]
            self._say(f"  {session.cell.name} listed {session.listing}, and ran: {ran} {steps or ''}")
        for cell in run.cells:
            tests = ", ".join(f"{test.id.rpartition('::test_')[2]} {test.outcome}" for test in cell.tests)
            self._say(f"  accelci: {cell.name} is {cell.verdict}: {tests}")
        self._say(f"  model: {_reasons(judgements) or 'passed'}")


def _verdicts(run):
    """A cell is `cancelled` where it is inconclusive because of a cancel."""
    return {"the run": run.verdict} | {
        cell.name: "inconclusive" if cell.verdict == "cancelled" else cell.verdict for cell in run.cells
    }


def _reasons(judgements):
    return {name: reasons for name, each in judgements.items() if (reasons := [*each.failures, *each.owed])}
