"""Ways to break `judge()` and `combine()` on purpose. The model must catch each."""

import contextlib
import inspect
import textwrap

from accelci.results import combine, verdict
from verdict_model.generator import generate
from verdict_model.play import play

_Sessions = combine._Sessions

# By what goes wrong: a function, some of its text, and what takes its place.
MUTATIONS = {
    "a crash is no failure": (verdict.blocks, "test.outcome in FAILURES", 'test.outcome == "failed"'),
    "`mute` is ignored": (verdict.blocks, "not test.muted and", ""),
    "`fail_on_flaky` is ignored": (verdict._verdict, "info.fail_on_flaky", "False"),
    "a test that never ran is not owed": (verdict._verdict, "if unrun or (", "if ("),
    "a cell of only skips passes": (verdict._verdict, "and not may_be_empty", "and False"),
    "a new skip does not block": (verdict.judge, "if change.blocks", "if False"),
    "a name may match nothing": (verdict._unmatched_names, "if name not in matched", "if False"),
    "a merge need not be whole": (verdict._missing_from_merge, 'cell.coverage == "part"', "False"),
    "a merge may mix sources": (verdict._missing_from_merge, "if run.mixed", "if False"),
    "no skip is in doubt": (verdict._doubtful_skips, "len(cell.sessions) < 2", "True"),
    "`rerun` carries past a failed step": (verdict.owed, "() if in_doubt else settled", "settled"),
    "the earlier result stands": (_Sessions._find_later, "at > place", "at < place"),
    "a shard overrules another": (_Sessions._find_later, "later.job != job", "False"),
    "a skip replaces a failure": (_Sessions._replaces, 'old.outcome in ("passed", "skipped")', "True"),
    "any pass clears a shared teardown": (_Sessions._replaces, "not has_shared_failure(old)", "True"),
    "a skip among named tests counts": (_Sessions._lacked_context, "skipped_itself(test) and", "False and"),
    "any later session clears a failed build": (
        _Sessions.settle,
        "covers(self._after(place).values(), session.scope)",
        "bool(self._after(place))",
    ),
    "a session that carried results clears a worker's exit": (_Sessions._ran_again, "if session.complete", ""),
    "one shard is a whole split": (combine._has_whole_split, "len(held) == split.count", "True"),
    "named tests are the whole cell": (combine._includes, "not wide.names or", "True or"),
    "a change's tests are the whole cell": (combine._includes, "in (None, narrow.changed_since)", "!= 0"),
    "`PYTEST_ADDOPTS` narrows nothing": (combine._includes, "not wide.variable or", "True or"),
}


@contextlib.contextmanager
def mutated(name):
    """Swaps the function's code in memory, so every module that has imported it is affected."""
    function, old, new = MUTATIONS[name]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{name}: {old!r} must be in {function.__name__} exactly once"
    defined, code = {}, function.__code__
    exec(source.replace(old, new), function.__globals__, defined)
    function.__code__ = defined[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = code


def scenarios_to_catch(name, seeds, scratch):
    """None if no seed does. Only a wrong verdict counts, and only one that is right without the mutation."""
    for count, seed in enumerate(seeds, 1):
        with mutated(name):
            faults = dict(play(generate(seed), scratch).faults)
        if faults.keys() & {"false greens", "false reds"} and not play(generate(seed), scratch).faults:
            return count
    return None
