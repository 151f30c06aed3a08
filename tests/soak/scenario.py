"""A seed's project, its commands and the verdict that each must have, by docs/results.md. It imports no accelci."""

import random
from dataclasses import dataclass, field

VICTIMS = ("test", "worker", "container", "accelci")
STORIES = ("run", "rerun", "edit and rerun", "narrowed", "shards", "new skip")
PLAIN = ("one", "two", "three")  # `one` always passes, so that no cell is left with only skips
BEHAVIOURS = {"passes": 8, "flaky": 3, "fails at first": 3, "fails": 1, "crashes": 1, "skips": 1}


@dataclass(frozen=True, kw_only=True)
class Step:
    """One command. A number among its words stands for the folder of that step."""

    words: tuple
    green: bool | None  # None where the scenario leaves it open, and only the tests' record can forbid a pass
    owed: tuple = ()  # it may be green only if each of these passed...
    sources: tuple = ()  # ...in one of these steps
    edits: dict = field(default_factory=dict)  # files to write first
    commit: bool = False


class Scenario:
    """Owns all that one seed decides."""

    def __init__(self, seed):
        self.seed, self.rng = seed, random.Random(seed)
        rng = self.rng
        self.story = STORIES[seed % len(STORIES)]
        self.victim = rng.choices(VICTIMS, (3, 3, 1, 3))[0] if rng.random() < 0.6 else None
        self.in_container = self.victim == "container" or rng.random() < 0.05  # they cost the most
        self.tests, self.suite, self.options = dict.fromkeys(PLAIN, "passes"), {}, ()
        self.wide = rng.random() < 0.2
        if self.story != "new skip":
            self._vary_features()
        self.files = self._files()
        self.steps = getattr(self, f"_{self.story.replace(' ', '_')}")()
        runs = [n for n, step in enumerate(self.steps) if step.words[0] != "merge"]
        self.runs = len(runs)
        self.struck = rng.choice(runs[self.story == "new skip" :]) if self.victim else None

    def __str__(self):
        kill = f"kill of {self.victim} in step {self.struck}" if self.victim else "no kill"
        return f"seed {self.seed}: {self.story}, {self.tests}, {self.suite}, {kill}"

    def _vary_features(self):
        rng = self.rng
        self.tests |= {name: rng.choices([*BEHAVIOURS], BEHAVIOURS.values())[0] for name in PLAIN[1:]}
        self.suite = {"retries": rng.choice([0, 0, 1]), "fail_on_flaky": rng.random() < 0.15}
        if rng.random() < 0.3 and self.tests["two"] != "crashes":
            self.suite["mute"] = ["test_two"]
        if rng.random() < 0.2:
            self.tests |= {"save": rng.choice(["passes", "flaky", "fails at first"])}
            self.tests |= {"load": rng.choice(["passes", "fails"])}
            self.suite["isolate"] = {"test_chain.py": "file"}
        elif rng.random() < 0.2:
            self.suite["isolate"] = rng.choice(["file", "test"])
        self.options = ("--repeat=2",) * (rng.random() < 0.1) + ("--fail-fast",) * (rng.random() < 0.25)

    @property
    def features(self):
        used = [key for key, value in self.suite.items() if value] + [word.partition("=")[0] for word in self.options]
        return [self.story, *used, *["dependent tests"] * ("load" in self.tests), *["containers"] * self.in_container]

    def _files(self):
        def test(name, more=""):
            return f"def test_{name}(): harness.act({name!r}, product.BEHAVIOUR[{name!r}]{more})\n"

        head, wide = "import harness, product, pytest\n", "@pytest.mark.devices(2)\n" * self.wide
        files = {"test_a.py": head + test("one") + test("two"), "test_b.py": head + wide + test("three")}
        if "load" in self.tests:
            files["test_chain.py"] = head + test("save") + test("load", ", needs='save'")
        if self.story == "new skip":
            guard = "pytest.importorskip('optional')\n"
            in_fixture = f"@pytest.fixture(autouse=True)\ndef guard(): {guard}"
            files |= {"test_b.py": head + self.rng.choice([guard, in_fixture]) + test("three"), "optional.py": ""}
        return files | {"product.py": f"BEHAVIOUR = {self.tests}\n"}

    # What the rule says of a test.

    def _is_muted(self, name):
        return f"test_{name}" in self.suite.get("mute", ())

    def _is_green(self, name, tests, *, first):
        behaviour = tests[name]
        if behaviour in ("passes", "skips") or self._is_muted(name):
            return True
        if behaviour == "flaky" and first:
            return bool(self.suite["retries"]) and not self.suite["fail_on_flaky"] and "--repeat=2" not in self.options
        return behaviour in ("flaky", "fails at first") and not first

    def _step(self, *words, names=None, tests=None, first=False, sources, **more):
        tests = tests or self.tests
        names = names or [*tests]
        green = all(self._is_green(name, tests, first=first) for name in names)
        owed = tuple(name for name in names if tests[name] != "skips" and not self._is_muted(name))
        return Step(words=words, green=green, owed=owed, sources=sources, **more)

    # The stories.

    def _run(self):
        return [self._step("run", *self.options, first=True, sources=(0,))]

    def _rerun(self):
        return [*self._run(), self._step("rerun", 0, sources=(0, 1))]

    def _edit_and_rerun(self):
        """The edit mends every failure, and may break a test that passed."""
        mended = {name: "skips" if behaviour == "skips" else "passes" for name, behaviour in self.tests.items()}
        mended |= {"one": self.rng.choice(["passes", "fails"])}
        edit = {"edits": {"product.py": f"BEHAVIOUR = {mended}  # edited\n"}, "commit": self.rng.random() < 0.5}
        return [*self._run(), self._step("rerun", 0, tests=mended, sources=(1,), **edit)]

    def _narrowed(self):
        """A run of one file, merged alone or with a whole run before it."""
        if self.rng.random() < 0.4:
            part = self._step("run", "test_a.py", *self.options, names=PLAIN[:2], first=True, sources=(0,))
            return [part, Step(words=("merge", 0), green=False), self._step("rerun", 1, sources=(0, 2))]
        [whole] = self._run()
        part = self._step("run", "test_a.py", names=PLAIN[:2], sources=(1,))
        rest = all(self._is_green(name, self.tests, first=True) for name in self.tests if name not in PLAIN[:2])
        green = rest and part.green
        if green and not whole.green and "--fail-fast" in self.options:
            green = None  # the stop may have come before the rest had run
        return [whole, part, Step(words=("merge", 0, 1), green=green, owed=whole.owed, sources=(0, 1))]

    def _shards(self):
        """Which shard gets a test is accelci's choice, so only their merge must be red."""
        [whole] = self._run()
        words = [("run", f"--shard={index}/2", *self.options) for index in (1, 2)]
        steps = [Step(words=each, green=whole.green or None) for each in words]
        if self.rng.random() < 0.2:
            return [steps[0], Step(words=("merge", 0), green=False)]
        return [*steps, Step(words=("merge", 0, 1), green=whole.green, owed=whole.owed, sources=(0, 1))]

    def _new_skip(self):
        """The base branch passes. Then a change breaks the import that a test guards."""
        setting, asked_for = self.rng.choice([None, None, None, True, False]), self.rng.random() < 0.4
        self.suite = {} if setting is None else {"fail_on_new_skips": setting}
        edits = {"optional.py": "import no_such_module\n"}
        edits |= {"test_b.py": self.files["test_b.py"] + "# on purpose\n"} if asked_for else {}
        green = setting is False or (setting is None and asked_for)
        verdict = {"green": green, "owed": PLAIN[:2], "sources": (1, 2)}
        changed = Step(words=("run",), edits=edits, commit=self.rng.random() < 0.5, **verdict)
        then = self.rng.choice([[], [Step(words=("rerun", 1), **verdict)], [Step(words=("merge", 1), **verdict)]])
        return [*self._run(), changed, *then]
