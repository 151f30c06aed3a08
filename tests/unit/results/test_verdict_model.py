"""accelci's verdicts against the model in tests/verdict_model. `make model` plays many more scenarios."""

import inspect
from collections import Counter

import pytest

from verdict_model import generator, histories, invariants, rule, scenario, truth
from verdict_model.mutations import MUTATIONS, mutated, scenarios_to_catch
from verdict_model.play import play


@pytest.mark.parametrize("seeds", [range(50), pytest.param(range(50, 450), marks=pytest.mark.slow)], ids=str)
def test_every_verdict_is_the_models(seeds, tmp_path):
    reports = {seed: play(generator.generate(seed), tmp_path) for seed in seeds}
    assert {seed: report.faults for seed, report in reports.items() if report.faults} == {}
    counts = sum((report.counts for report in reports.values()), Counter())
    assert min(counts["green"], counts["not green"]) > 3 * len(seeds)


def test_the_model_shares_no_code_with_accelci():
    for module in (scenario, generator, truth, histories, rule, invariants):
        imports = [line for line in inspect.getsource(module).splitlines() if line.startswith(("import ", "from "))]
        assert not [line for line in imports if "accelci" in line or "support" in line]


@pytest.mark.parametrize("name", MUTATIONS)
def test_each_mutation_still_fits_the_code(name):
    function = MUTATIONS[name][0]
    code = function.__code__
    with mutated(name):
        assert function.__code__ is not code
    assert function.__code__ is code


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a test that never ran is not owed", "the earlier result stands"])
def test_the_model_catches_a_broken_judge(name, tmp_path):
    assert scenarios_to_catch(name, range(100), tmp_path)


@pytest.mark.parametrize(
    "seed",
    [
        3260,
        4680,
        6603,
        12536,
        13233,
        14785,
        15468,
        18917,
        30377,
        41449,
        44347,
        46231,
        46558,
        46775,
        58507,
        62621,
        78227,
    ],
)
def test_a_scenario_that_once_went_wrong(seed, tmp_path):
    assert play(generator.generate(seed), tmp_path).faults == []
