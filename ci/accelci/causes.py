"""Why a test did not run, or what a warning is about, in a form that a program can read and a page can translate."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum


class Why(str, Enum):
    """The kinds of cause. The value is what a run folder stores, and the sentence is its English."""

    sentence: str

    def __new__(cls, name: str, sentence: str = "") -> "Why":
        kind = str.__new__(cls, name)
        kind._value_, kind.sentence = name, sentence
        return kind

    def __call__(self, *because: "Cause | None", **facts: object) -> "Cause":
        told = {name: str(fact) for name, fact in facts.items()}
        return Cause(kind=self, facts=told, because=tuple(filter(None, because)))

    # These only hold other causes, or the words of a tool.
    SEVERAL = "several", ""
    IN_CELL = "in_cell", "{cell}"
    MACHINE_ERROR = "machine_error", "{text}"

    # The run or the cell was stopped.
    CANCELLED = "cancelled", "the run was cancelled by {signal}"
    ENDED_EARLY = "ended_early", "the run ended before this finished"
    RUN_TIMEOUT = "run_timeout", "the run reached its timeout of {seconds} s"
    RUN_MAX_FAILURES = "run_max_failures", "the run stopped after {count} failure(s)"
    SUITE_MAX_FAILURES = "suite_max_failures", "the suite's own options stop it after {count} failure(s)"
    STEP_SICKENS_CARDS = "step_sickens_cards", "it was stopped, since a second card turned sick under its {step}"
    RUN_SICKENS_CARDS = (
        "run_sickens_cards",
        "it was stopped, since cards turned sick under {count} of this run's leases. The last",
    )
    WORKERS_FAIL_EARLY = "workers_fail_early", "workers with {width} device(s) keep failing before any test"
    RETRY_CAP = "retry_cap", "more than {count} tests have failed, so no more are retried"

    # pytest's session.
    SESSION_STOPPED = "session_stopped", "pytest's session was stopped: {words}"
    CONTROLLER_FAILED = "controller_failed", "pytest's controller has failed"
    CONTROLLER_LOST = "controller_lost", "no host can run pytest's controller"
    PLAIN_FOR_ONE_POD = (
        "plain_for_one_pod",
        "max_pods leaves no room for a controller, so each width has a plain session",
    )
    PLAIN_FOR_ORDER = (
        "plain_for_order",
        "its tests declare their order, so they run in one plain session. Set `session: spread` to use all cards",
    )
    PLAIN_FOR_BENCHMARKS = (
        "plain_for_benchmarks",
        "it has benchmarks, so its tests run in one plain session. Set `session: spread` to use all cards",
    )
    CONTROLLER_NOT_STARTED = (
        "controller_not_started",
        "its tests run in one plain session, since pytest does not start as a controller, which has no card: {words}",
    )
    WORKER_NOT_STARTED = (
        "worker_not_started",
        "its tests run in one plain session, since pytest does not start as a worker: {words}",
    )
    COVERAGE_MISSED = "coverage_missed", "the tests cover {percent}% of the code, and the target is {target}%"
    COVERAGE_LOST = (
        "coverage_lost",
        "some coverage data was lost, and the rest shows {percent}% of the {target}% needed",
    )

    # Metrics.
    METRIC_WORSE = (
        "metric_worse",
        "{metric} is worse than in the base by more than {tolerance}: {change} ({low} to {high}, {pairs} pairs)",
    )
    METRIC_MISSING = "metric_missing", "the suite declares the metric {metric}, and no test gave it"
    METRIC_VANISHED = "metric_vanished", "it gives the metric {metric} in the base, but did not here"
    FAILED_IN_PAIR = "failed_in_pair", "it passed, but not when it ran again for a pair: {words} (see {log})"
    NO_BASE = "no_base", "it is new, so it has no base"
    NO_BASE_METRIC = "no_base_metric", "it has no base, since the test does not give this metric there"
    BASE_TEST_FAILS = "base_test_fails", "it has no base, since the test does not pass there: {words} (see {log})"
    BASE_UNUSABLE = "base_unusable", "the base cannot be measured, which is not the change's fault"
    BASE_STEP = "base_step", "{step} failed: {words}"
    NO_DIRECTION = "no_direction", "it is not compared, since it has no `better`"
    NO_PAIRS_IN_PODS = "no_pairs_in_pods", "it is not compared, since two revisions cannot take turns in a pod"
    NO_PAIRS_ON_NODES = "no_pairs_on_nodes", "it is not compared, since pairs are measured on one host"
    NO_PAIRS_FOR_SOURCE = "no_pairs_for_source", "it is not compared, since its `source` is in another repository"
    NO_HOST_FOR_PAIRS = "no_host_for_pairs", "no host has both revisions and {width} device(s) for their pairs"
    NOT_COMPARED_YET = "not_compared_yet", "the metrics of {tests} are not compared with the base yet"

    # A test or a cell waited for another.
    NEEDED_CELL_FAILED = "needed_cell_failed", "it needs {cell}, which failed"
    NEEDED_CELL_UNFINISHED = "needed_cell_unfinished", "it needs {cell}, which was {verdict}"
    REQUIRED_TEST_FAILED = "required_test_failed", "it requires {test}, which did not pass"
    DEPENDENCY_CYCLE = "dependency_cycle", "it waits for tests that in turn wait for it"
    FIXTURE_SERVER_LOST = "fixture_server_lost", "its fixture's server ended with the worker that had it"
    STILL_FAILS = "still_fails", "what failed before the edit still fails, so the rest is not run"
    CELL_NOT_CHOSEN = "cell_not_chosen", "the source has changed since its last result, and `--cell` leaves it out"

    # What the judge finds missing.
    NO_INPUT = "no_input", "no input holds this cell's results"
    ONLY_NAMED = "only_named", "the inputs ran only the tests that were named"
    NARROWED_BY_ARGUMENTS = "narrowed_by_arguments", "arguments on the command line may have left some tests out"
    NARROWED_BY_VARIABLE = (
        "narrowed_by_variable",
        "{variable} left some tests out. If the suite is meant to be so, set it in the workflow's `env`",
    )
    DIFFERENT_SOURCES = "different_sources", "the inputs ran different sources, and a verdict is about one"
    SHARDS_MISSING = "shards_missing", "no input lists the tests of shard {shards}"
    SHARD_COUNTS_DIFFER = "shard_counts_differ", "the shards are of different splits: into {counts}"
    SHARD_LISTINGS_DIFFER = (
        "shard_listings_differ",
        "the shards are of different plans: their listings differ. Give every job the same source and devices",
    )
    SHARD_SPLITS_DIFFER = (
        "shard_splits_differ",
        "the shards are of different splits. Give every job the same --durations and the same selection",
    )
    SKIPPED_BESIDE_FAILURE = (
        "skipped_beside_failure",
        "{tests} skipped while {test} had not passed, and it has since. `accelci rerun` runs them",
    )
    SKIPPED_BEFORE_STOP = (
        "skipped_before_stop",
        "{tests} skipped in a run that was cut short. `accelci rerun` runs them",
    )

    # Selection.
    DISABLED_BY_SUITE = "disabled_by_suite", "disabled by the suite"
    DISABLED_BY_LIST = "disabled_by_list", "disabled by {list}"
    TOO_WIDE = "too_wide", "needs {width} devices, and runner {runner} has {widest}"
    WIRING = "wiring", "needs {width} devices, which the wiring does not allow: {rule}"
    NAME_MATCHES_NOTHING = "name_matches_nothing", "no test matches {name}"
    PROBABLY_MEANT = "probably_meant", "did you mean {name}?"
    ENTRY_MATCHES_NOTHING = "entry_matches_nothing", "the entry {name} of {list} matches no test"
    TESTS_FOR_STALE = "tests_for_stale", "`tests_for` names {name}, which matches no test, so all run"
    TESTS_FOR_SKIPPED = "tests_for_skipped", "`tests_for` names only tests that are disabled or too wide, so all run"
    NO_RECORD = "no_record", "no run of the base branch has recorded what its tests use"
    RECORD_DAMAGED = "record_damaged", "its record is damaged"
    RECORD_TOO_OLD = "record_too_old", "its record is more than {days} days old"
    RECORD_HAS_MISSED = "record_has_missed", "selection has missed a failure, and no later run has made a record"
    CHANGE_UNKNOWN = "change_unknown", "the change is not known: {words}"
    CHANGE_TOO_LARGE = "change_too_large", "more than {count} files have changed"
    NOTHING_CHANGED = "nothing_changed", "nothing has changed since its record"
    ENVIRONMENT_CHANGED = "environment_changed", "the environment differs from the record's in {name}"
    MAKES_ARTIFACTS = "makes_artifacts", "another suite needs its artifacts"
    HAS_METRICS = "has_metrics", "it has `metrics`, which recording would disturb"
    NATIVE_SOURCE = "native_source", "{file} changed, which is native source"
    BUILD_FILE = "build_file", "{file} changed, which defines the build, the environment or the workflow"
    UNKNOWN_FILE = "unknown_file", "{file} changed, and the record cannot tell who uses it"
    UNREADABLE_PYTHON = "unreadable_python", "{file} cannot be parsed by the Python that runs accelci"
    COMPILED_FUNCTION = "compiled_function", "{name} in {file} changed, which is compiled"
    ACTS_ON_IMPORT = "acts_on_import", "{file} changed, and importing {module} can carry that to any test"
    NARROW_LISTING = "narrow_listing", "{cell} is listed on {width} of {widest} devices, so it may miss tests"
    WIDER_LISTING_FAILED = "wider_listing_failed", "its collection fails where it is told of more devices"
    LISTING_WAITS = "listing_waits", "{cell} waits for all of its runner's cards to list its tests"
    COUNTS_BY_ITSELF = "counts_by_itself", "its collection may count the devices through {means}"
    WIDER_HOST_DOWN = "wider_host_down", "a host that is down may be wider, and there it would also have {test}"

    # Hosts and workers.
    HOST_UNFIT = "host_unfit", "{host} is left out: {lack}"
    HOST_LOST = "host_lost", "{host} was lost"
    HOST_DRAINED = "host_drained", "{host} grants no lease, since it is {drain}"
    CANCELLED_BY = "cancelled_by", "{user} has cancelled this run on {host}"
    NO_HOST_PREPARED = "no_host_prepared", "no host could be prepared"
    NO_HOST_FOR_STEP = "no_host_for_step", "its {step} needs {width} devices, and no host has them"
    NO_ROOM = "no_room", "there is no room for more"
    REQUIREMENT_UNCHECKED = "requirement_unchecked", "the required {key} cannot be checked here. Use a `node_selector`"
    NO_CACHE_VOLUME = "no_cache_volume", "{cell} keeps no caches between runs, since its runner has no `cache_volume`"
    NO_SLICES = "no_slices", "{cell} gets whole chips on {host}: slices need the engine's {runtime} runtime"
    WORKER_LOST_AT_EXIT = "worker_lost_at_exit", "a worker was lost as it ended"
    WORKER_STOPPED = "worker_stopped", "it was stopped"
    ARTIFACTS_NOT_FETCHED = "artifacts_not_fetched", "its artifacts on {hosts} could not be fetched"
    SOURCE_CHANGED = "source_changed", "{file} changed while the run went on, so the run speaks for no commit"
    LEAK_OUTSIDE_TESTS = "leak_outside_tests", "outside any test, {process} was left behind and killed"
    UNKILLABLE = "unkillable", "{process} cannot be killed, so {cards} on {host} is withheld until it is gone"

    # Tests on several hosts.
    TOO_FEW_HOSTS = "too_few_hosts", "needs {nodes} hosts, and runner {runner} has {hosts}. Add to its `hosts`"
    TOO_FEW_PODS = "too_few_pods", "needs {nodes} nodes, and runner {runner} allows {most} pods. Raise its `max_pods`"
    TOO_FEW_FIT = (
        "too_few_fit",
        "needs {nodes} hosts with {width} device(s) that can work across hosts, and runner {runner} has {hosts}",
    )
    NEEDS_HOSTS = "needs_hosts", "it needs {nodes} hosts that reach each other, with {width} device(s) on each"
    LINK_DOWN = (
        "link_down",
        "{host} cannot reach {other} at {address}: {words}. Check the link, the firewall and the runner's `interface`",
    )
    NODE_HAS_NO_LINK = "node_has_no_link", "{host} cannot reach other hosts: {words}"
    SAME_ADDRESS = "same_address", "{host} and {other} both have the address {address}. Set the runner's `interface`"
    NO_COMMON_PORT = "no_common_port", "none of its ports is free on all of {hosts}"
    NODES_DIFFER = "nodes_differ", "its nodes differ in {name}: {host} has {ours}, and {other} has {theirs}"
    NODES_SHARE_MACHINE = "nodes_share_machine", "the cluster has too few machines, so several nodes run on {host}"

    # Cards.
    NEEDS_DEVICES = "needs_devices", "it needs {width} device(s)"
    NO_USABLE_CARD = "no_usable_card", "no card is usable"
    CARD_WITHHELD = "card_withheld", "{card} on {host} is {state}"
    CARD_NOT_USED = "card_not_used", "{card} on {host} is not used: it is {state}"
    CARD_BUSY = "card_busy", "{card} on {host} is busy with {holder}"
    CARD_SPLIT = "card_split", "{card} on {host} is split into vNPUs"
    CARD_FAILED_PROBE = "card_failed_probe", "{card} on {host} is set aside: {output}"
    CELL_AVOIDS_CARD = "cell_avoids_card", "{cell} does not use {card} on {host}: {output}"
    CARD_TURNED_SICK = "card_turned_sick", "{vendor} device {device} on {host} turned sick: {symptom}"
    OUTSIDE_PROCESS = (
        "outside_process",
        "pid {pid}, outside accelci, was using {card} on {host} when {test} failed there, and may be the cause",
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class Cause:
    """One cause, with the facts that its sentence names and the causes behind it. Made by calling a `Why`."""

    kind: Why
    facts: dict[str, str] = field(default_factory=dict)
    because: tuple["Cause", ...] = ()

    def __str__(self) -> str:
        parts = self.kind.sentence.format_map(self.facts), "; ".join(map(str, self.because))
        return ": ".join(filter(None, parts))

    def find(self, kind: Why) -> Iterator["Cause"]:
        """Those of that kind, among this cause and all that are behind it."""
        if self.kind is kind:
            yield self
        for cause in self.because:
            yield from cause.find(kind)
