"""Makes a scenario from a seed.

One fault hides the next, so each scenario first draws which features it may use, and leaves the others out.
"""

import itertools
import random
from dataclasses import replace

from verdict_model.scenario import Cell, Edit, Fault, Merge, Rerun, Run, Scenario, Test, Undo

SCRIPTS = {
    "failures": ["fail", "fail pass", "fail pass", "fail fail pass", "pass fail", "pass fail pass", "fail pass fail"],
    "crashes": ["crash", "crash pass", "crash pass", "pass crash pass"],
    "skips": ["mark", "skip", "skip", "skip pass", "pass skip", "pass skip pass"],
    "failures and skips": ["fail skip", "fail skip pass", "fail pass skip", "skip fail", "skip fail pass"],
    "teardowns": ["teardown", "teardown pass", "teardown pass", "pass teardown pass"],
    "exits": ["spoil_exit", "spoil_exit pass", "spoil_exit pass", "pass spoil_exit pass"],
}
STEP_SCRIPTS = ["pass", "fail", "fail pass", "fail pass", "pass fail pass"]
FAULTS = {"lose worker": 5, "lose host": 5, "sicken card": 5, "lose exit": 2, "cancel": 25, "kill": 100}  # `at` is less
REFS = ("main", "release")
CHANCES = {
    **dict.fromkeys(SCRIPTS, 0.2),
    **dict.fromkeys(["builds", "listings", "mute", "disable", "fail_on_flaky", "retry_cap", "baseline"], 0.2),
    **dict.fromkeys(["repeat", "max_failures", "variable", "misspelling", "edits"], 0.15),
    **dict.fromkeys(["dependents", "retries", "faults", "names", "cells", "change", "shards", "needs"], 0.35),
    "failures": 0.55,
}


def generate(seed):
    return _Generator(seed).scenario()


class _Generator:
    """Owns the random numbers of one scenario, and the features that it has drawn."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.features = {name for name, chance in CHANCES.items() if self.random.random() < chance}
        self.scripts = [script for name, scripts in SCRIPTS.items() if name in self.features for script in scripts]
        self.cells, self.outs, self.numbers = [], [], itertools.count(1)

    def uses(self, feature, chance=0.5):
        return feature in self.features and self.random.random() < chance

    def some(self, choices, most=2):
        return tuple(sorted(self.random.sample(choices, self.random.randint(1, min(most, len(choices))))))

    def script(self, choices):
        return tuple(word.replace("_", " ") for word in self.random.choice(choices).split())

    def scenario(self):
        several = self.features & {"needs", "cells"}
        for name in "xyz"[: self.random.choice([2, 2, 3] if several else [1, 1, 1, 2])]:
            self.cells.append(self.cell(name))
        steps = [step for _ in range(self.random.randint(2, 4)) for step in self.steps()]
        if len(self.outs) > 1 and self.random.random() < 0.6:
            steps.append(Merge(self.out(), tuple(self.outs[:-1])))
        cards = self.random.choice([(1,), (1,), (2,), (2,), (3,), (1, 1), (2, 1)])
        return Scenario(self.seed, tuple(self.cells), tuple(steps), cards, "baseline" in self.features)

    # The project.

    def cell(self, name):
        files, tests = "abc"[: self.random.choice([1, 2, 2] if self.cells else [1, 2, 2, 3])], []
        for file in files:
            for number in range(1, self.random.choice([2, 3, 3, 4] if len(files) < 3 else [2, 3])):
                tests.append(self.test(f"{file}{number}", tests))
        names = [test.name for test in tests]
        listings = [*STEP_SCRIPTS, *(script.replace("fail", file) for file in files for script in STEP_SCRIPTS)]
        return Cell(
            name=name,
            tests=tuple(tests),
            needs=self.some([cell.name for cell in self.cells]) if self.cells and self.uses("needs", 0.8) else (),
            isolated=tuple(file for file in files if self.uses("dependents")),
            build=self.script(STEP_SCRIPTS) if self.uses("builds") else (),
            listing=self.script(listings) if self.uses("listings", 0.7) else (),
            retries=self.random.randint(1, 2) if self.uses("retries", 0.9) else 0,
            retry_cap=self.random.randint(0, 2) if self.uses("retry_cap") else None,
            mute=self.some(names) if self.uses("mute", 0.8) else (),
            disable=self.some(names) if self.uses("disable") else (),
            fail_on_flaky=self.uses("fail_on_flaky", 0.8),
            fail_on_new_skips=self.uses("baseline", 0.8),
            tests_for=tuple(
                (ref, self.some([*names, *files]) if self.random.random() < 0.75 else ())
                for ref in REFS
                if self.uses("change", 0.8)
            ),
        )

    def test(self, name, earlier):
        test = Test(name, self.script(self.scripts)) if self.scripts and self.random.random() < 0.35 else Test(name)
        says_why = self.random.random() < 0.5
        others = [other.name for other in earlier if other.file == test.file or (says_why and self.uses("dependents"))]
        if others and self.uses("dependents"):
            return replace(test, depends_on=self.random.choice(others), says_why=says_why)
        return test

    # What the user does.

    def out(self):
        self.outs.append(next(self.numbers))
        return self.outs[-1]

    def steps(self):
        edits = [self.edit()] if self.outs and self.uses("edits") else []
        draw, recent = self.random.random(), self.outs[-4:]
        if recent and draw < 0.35:
            return [*edits, self.rerun(self.random.choice([recent[-1], *recent]))]
        if recent and draw < 0.55:
            return [*edits, Merge(self.out(), self.some(recent, 3), self.uses("baseline", 0.3))]
        return [*edits, *(self.shards() if self.uses("shards", 0.6) else [self.run()])]

    def edit(self):
        if self.random.random() < 0.2:
            return Undo()
        cell = self.random.choice(self.cells)
        script = self.script(["pass", "pass", "pass", "fail", "mark", ""])
        return Edit(cell.name, self.random.choice(cell.tests).name, script, self.random.random() < 0.5)

    def circumstances(self):
        kinds = [self.random.choice([*FAULTS]) for chance in (0.5, 0.2) if self.uses("faults", chance)]
        return {
            "variable": self.random.choice(["a", "a", "a", "bc"]) if self.uses("variable") else "",
            "max_failures": self.random.randint(1, 2) if self.uses("max_failures", 0.7) else None,
            "faults": tuple(Fault(kind, self.random.randrange(FAULTS[kind])) for kind in kinds),
        }

    def chosen_cells(self):
        return self.some([cell.name for cell in self.cells]) if self.uses("cells") else ()

    def run(self):
        known = sorted({name for cell in self.cells for test in cell.tests for name in (test.name, test.file)})
        names = self.some(known) if self.uses("names") else ()
        with_runs = self.some(self.outs[-3:]) if self.outs and self.uses("needs", 0.6) else ()
        return Run(
            out=self.out(),
            cells=(self.cells[-1].name,) if with_runs else self.chosen_cells(),
            names=(*names, "q9") if self.uses("misspelling", 0.4) else names,
            changed_since=self.random.choice([REFS[0], *REFS]) if self.uses("change") else None,
            with_runs=with_runs,
            repeat=self.random.randint(2, 3) if self.uses("repeat") else 1,
            **self.circumstances(),
        )

    def rerun(self, of):
        without_baseline = self.uses("baseline", 0.3)
        return Rerun(self.out(), of, self.chosen_cells(), without_baseline=without_baseline, **self.circumstances())

    def shards(self):
        """The jobs of one split, of which one may be lost or run again, and then their merge."""
        run, count, steps = self.run(), self.random.choice([2, 2, 2, 3]), []
        self.outs.pop()
        for index in self.random.sample(range(1, count + 1), count - (self.random.random() < 0.15)):
            faults = self.circumstances()["faults"]
            steps.append(replace(run, out=self.out(), shard=(index, count), faults=faults))
        parts = [step.out for step in steps]
        if self.random.random() < 0.3:
            steps.append(self.rerun(parts.pop(0) if self.random.random() < 0.5 else parts[0]))
            parts.append(steps[-1].out)
        return [*steps, Merge(self.out(), tuple(parts))]
