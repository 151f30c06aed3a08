"""Each written form of a key, and each way to get it wrong. The schema is held to the same examples."""

import json

import jsonschema
import pytest
import yaml

from accelci.config.settings import Mount, NameList, Runner, Suite, Trigger, Ulimit
from support.project import REPOSITORY
from support.workflows import plan, refusal

SCHEMA_FILE = REPOSITORY / "docs/workflow.schema.json"
DOCKER = "backend: docker, image: i, "
PYTEST = "kind: pytest, "

GOOD_RUNNERS = [
    ("devices: 4", "devices", 4),
    ("devices: ", "devices", None),
    ("vendor: ascend, devices: [0, 1, 4]", "devices", (0, 1, 4)),
    ("env: {A: on, B: 1, C: 3.10, D: 010, E: }", "env", {"A": "on", "B": "1", "C": "3.10", "D": "010", "E": ""}),
    ("vendor: cpu", "labels", ("self-hosted", "box")),
    ("labels: npu", "labels", ("npu",)),
    ("when: ['src/**', '!**.md']", "when", ("src/**", "!**.md")),
    (DOCKER + "mounts: ['/a:/b:ro']", "mounts", (Mount(source="/a", target="/b", read_only=True),)),
    (DOCKER + "mounts: /data", "mounts", (Mount(source="/data", target="/data"),)),
    (DOCKER + "mounts: ['/a:ro']", "mounts", (Mount(source="/a", target="/a", read_only=True),)),
    (DOCKER + "mounts: [{source: /a, target: /b}]", "mounts", (Mount(source="/a", target="/b"),)),
    (DOCKER + "shm_size: 16g", "shm_size", 16 * 2**30),
    (DOCKER + "shm_size: 1.5 GiB", "shm_size", 3 * 2**29),
    (DOCKER + "shm_size: 512MB", "shm_size", 2**29),
    (DOCKER + "shm_size: 4096", "shm_size", 4096),
    (DOCKER + "ulimits: {memlock: -1}", "ulimits", {"memlock": Ulimit(soft=-1, hard=-1)}),
    (DOCKER + "ulimits: {nofile: '20:40'}", "ulimits", {"nofile": Ulimit(soft=20, hard=40)}),
    (DOCKER + "ulimits: {stack: {soft: 8, hard: -1}}", "ulimits", {"stack": Ulimit(soft=8, hard=-1)}),
    (DOCKER + "user: 1000:10", "user", "1000:10"),
    (DOCKER + "group_add: [video, 44]", "group_add", ("video", "44")),
    (DOCKER + "privileged: yes", "privileged", True),
]
GOOD_SUITES = [
    ("preset: paddle", "kind", "ctest"),
    ("preset: deepspeed, kind: pytest", "kind", "pytest"),
    (PYTEST + "timeout: 90", "timeout", 90),
    (PYTEST + "timeout: 1.5m", "timeout", 90),
    (PYTEST + "timeout: 1h30m", "timeout", 5400),
    (PYTEST + "setup: 'true', refresh: 7d", "refresh", 604800),
    (PYTEST + "args: -m 'not gpu' -x", "args", ("-m", "not gpu", "-x")),
    (PYTEST + "args: [--maxfail, 2]", "args", ("--maxfail", "2")),
    (PYTEST + "paths: 'accelci.yaml::test_a[1]'", "paths", ("accelci.yaml::test_a[1]",)),
    (PYTEST + "runners: box", "runners", ("box",)),
    (PYTEST + "trigger: {events: push, labels: [910]}", "trigger", Trigger(events=("push",), labels=("910",))),
    (PYTEST + "devices: all", "devices", "all"),
    (PYTEST + "widths: {'test_*': 2, big: all}", "widths", {"test_*": 2, "big": "all"}),
    (PYTEST + "isolate: file", "isolate", {"*": "file"}),
    (PYTEST + "isolate: {test_a: test, '*': none}", "isolate", {"test_a": "test", "*": "none"}),
    (PYTEST + "isolate: none, workers: 2", "workers", 2),
    (PYTEST + "locks: port-25400", "locks", ("port-25400",)),
    (PYTEST + "mute: [a, 'b*', a]", "mute", (NameList(origin="mute", patterns=("a", "b*")),)),
    (PYTEST + "setup: [apt-get update, true]", "setup", "apt-get update\ntrue"),
    (PYTEST + "caches: [~/.cache/x, /c, build]", "caches", ("~/.cache/x", "/c", "build")),
    (PYTEST + "build: make, root: made/later, paths: [t]", "paths", ("t",)),
    (PYTEST + "tests_for: {'src/*.c': a, '**.md': []}", "tests_for", {"src/*.c": ("a",), "**.md": ()}),
    (PYTEST + "tests_for: shadow", "selects_by_use", "shadow"),
    (PYTEST + "tests_for: [auto, {a.cc: b}]", "tests_for", {"a.cc": ("b",)}),
    ("kind: command, command: true", "command", "true"),
    ("kind: command, command: [sleep, 1]", "command", ("sleep", "1")),
    ("kind: command, command: x, results: out/*.xml", "results", ("out/*.xml",)),
]
# These the schema refuses too.
MALFORMED_RUNNERS = [
    ("vender: cpu", "unknown key 'vender' in runner 'box'. Did you mean 'vendor'?"),
    ("vendor: acsend", "unknown vendor 'acsend'. Did you mean 'ascend'?"),
    ("backend: Docker", "Did you mean 'docker'?"),
    ("backend: kubernetes, image: x, max_pods: 0", "1 or more"),
    ("devices: 0", "1 or more"),
    ("vendor: mlu, devices: [-1]", "list of ids"),
    ("env: [A=1]", "env: must be a mapping"),
    ("env: {A: [1]}", "env.A: must be a single value, not a list"),
    (DOCKER + "shm_size: lots", "not a size"),
    (DOCKER + "ulimits: {nofile: many}", "not a limit"),
    (DOCKER + "privileged: maybe", "must be true or false"),
]
MALFORMED_SUITES = [
    ("retries: 1", "needs a 'kind'"),
    ("kind: pytset", "Did you mean 'pytest'?"),
    ("preset: padle", "Did you mean 'paddle'?"),
    (PYTEST + "timout: 1", "Did you mean 'timeout'?"),
    (PYTEST + "timeout: soon", "not a duration"),
    (PYTEST + "timeout: nan", "not a duration"),
    (PYTEST + "timeout: 0", "more than zero"),
    (PYTEST + "retries: -1", "0 or more"),
    (PYTEST + "retries: true", "whole number"),
    (PYTEST + "retries: 1.5", "whole number"),
    (PYTEST + "workers: 0", "1 or more"),
    (PYTEST + "trigger: {}", "it needs 'events' or 'labels'"),
    (PYTEST + "trigger: {event: push}", "Did you mean 'events'?"),
    (PYTEST + "devices: [0, 1]", "not a number of devices"),
    (PYTEST + "widths: {a: wide}", "widths.a:"),
    (PYTEST + "isolate: files", "Did you mean 'file'?"),
    (PYTEST + "isolate: {a: tests}", "Did you mean 'test'?"),
    (PYTEST + "disable: [{model: x}]", "needs a 'file'"),
    (PYTEST + "disable: [{fil: x}]", "Did you mean 'file'?"),
    (PYTEST + "setup: [echo a: b]", "Put quotes"),
]
# These take more than a schema can know.
SENSELESS_RUNNERS = [
    (DOCKER + "hosts: [a]", "expected ssh://"),
    ("image: i", "'image' is for containers"),
    ("backend: docker", "needs an 'image'"),
    ("devices: [0, 1]", "number of slots"),
    ("vendor: ascend, devices: 2", "list of physical ids"),
    ("vendor: ascend, devices: [1, 1]", "twice"),
    ("env: {'A=B': c}", "not the name of a variable"),
    ("when: ['!docs/**']", "only exclude"),
    ("when: [docs/]", "Did you mean 'docs/**'?"),
    (DOCKER + "mounts: ['a:b']", "not an absolute path"),
    (DOCKER + "mounts: ['/a:/b:rx']", "not a mount"),
    (DOCKER + "mounts: ['/a:/c', '/b:/c']", "two mounts"),
    (DOCKER + "ulimits: {nofiles: 1}", "Did you mean 'nofile'?"),
    (DOCKER + "ulimits: {nofile: '9:1'}", "above the hard one"),
]
SENSELESS_SUITES = [
    ("preset: paddle, kind: pytest", "of the kind 'ctest'"),
    ("kind: command", "needs a 'command'"),
    ("kind: command, command: ' '", "must not be empty"),
    ("kind: torchrun, command: a.py, devices: 0", "one rank per device"),
    ('kind: torchrun, command: a.py "b', "no closing quotation"),
    ("kind: ctest, paths: [.]", "-R or -L"),
    ("kind: ctest, isolate: file", "'isolate' is for pytest"),
    (PYTEST + "command: x", "'command' is for command and torchrun"),
    (PYTEST + "results: [a.xml]", "'results' is for command"),
    (PYTEST + "workers: 2, isolate: {a: file}", "'isolate' must be 'none'"),
    (PYTEST + "nightly: true", "'paddle'"),
    (PYTEST + "build_devices: 1", "needs a 'build'"),
    (PYTEST + "refresh: 1d", "needs an environment"),
    (PYTEST + "root: nowhere", "the folder nowhere does not exist"),
    (PYTEST + "root: accelci.yaml", "is not a folder"),
    (PYTEST + "source: nowhere", "source: the folder"),
    (PYTEST + "paths: [accelci.yml]", "Did you mean 'accelci.yaml'?"),
    (PYTEST + "requirements: r.txt", "the file r.txt does not exist"),
    (PYTEST + "disable: test_a", "write a list: [test_a]"),
    (PYTEST + "disable: " + "x" * 300, "does not exist"),
    (PYTEST + "tests_for: map.json", "cannot read map.json"),
    (PYTEST + "tests_for: {'!a': b}", "cannot exclude"),
    (PYTEST + "tests_for: [map.json, auto]", "a list is `auto` or `shadow`"),
    ("kind: command, command: a, tests_for: auto", "is for pytest and ctest suites"),
    (PYTEST + "artifacts: [../a]", "stay inside"),
    (PYTEST + "artifacts: [/a]", "stay inside"),
    (PYTEST + "locks: [a/b]", "not a lock's name"),
    (PYTEST + "locks: [..]", "not a lock's name"),
    (PYTEST + "needs: [unti]", "Did you mean 'unit'?"),
    (PYTEST + "needs: unit", "cycle: unit -> unit"),
]


def workflow(runner="", suite="kind: pytest"):
    return f"runners:\n  box: {{{runner}}}\nsuites:\n  unit: {{{suite}}}\n"


@pytest.fixture(scope="module")
def fits_schema():
    schema = json.loads(SCHEMA_FILE.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return lambda text: jsonschema.Draft202012Validator(schema).is_valid(yaml.safe_load(text))


@pytest.mark.parametrize(("written", "key", "loaded"), GOOD_RUNNERS)
def test_a_runner_key_loads(project, fits_schema, written, key, loaded):
    assert getattr(plan(project, workflow(runner=written)).cells[0].runner, key) == loaded
    assert fits_schema(workflow(runner=written))


@pytest.mark.parametrize(("written", "key", "loaded"), GOOD_SUITES)
def test_a_suite_key_loads(project, fits_schema, written, key, loaded):
    assert getattr(plan(project, workflow(suite=written)).cells[0].suite, key) == loaded
    assert fits_schema(workflow(suite=written))


@pytest.mark.parametrize(("written", "cause"), MALFORMED_RUNNERS + SENSELESS_RUNNERS)
def test_a_bad_runner_is_refused_at_its_line(project, written, cause):
    message = refusal(project, workflow(runner=written))
    assert message.startswith("accelci.yaml:2: ")
    assert cause in message


@pytest.mark.parametrize(("written", "cause"), MALFORMED_SUITES + SENSELESS_SUITES)
def test_a_bad_suite_is_refused_at_its_line(project, written, cause):
    message = refusal(project, workflow(suite=written))
    assert message.startswith("accelci.yaml:4: ")
    assert cause in message


def test_the_schema_refuses_what_is_malformed(fits_schema):
    texts = [workflow(runner=written) for written, _ in MALFORMED_RUNNERS]
    texts += [workflow(suite=written) for written, _ in MALFORMED_SUITES]
    texts += ["runners: {a: {}}", workflow() + "matrix: {}", workflow() + "matrix: {a: []}", workflow() + "nmae: x"]
    assert [text for text in texts if fits_schema(text)] == []


def test_the_schema_takes_an_expression_for_any_key(fits_schema):
    runner, suite = (", ".join(f"{key}: '${{{{ matrix.x }}}}'" for key in m.model_fields) for m in (Runner, Suite))
    assert fits_schema(workflow(runner, suite) + "matrix: {x: [1]}")


def test_the_published_schema_is_current(project):
    printed = project.accelci("schema").expect(0).output
    assert json.loads(printed) == json.loads(SCHEMA_FILE.read_text()), f"run: accelci schema > {SCHEMA_FILE}"


def test_the_reference_has_every_key():
    reference = (REPOSITORY / "docs/workflow.md").read_text()
    assert [key for key in (*Runner.model_fields, *Suite.model_fields) if f"`{key}`" not in reference] == []


def test_paths_are_relative_to_the_file_that_holds_them(project):
    project.write("runners/box.yaml", "{backend: docker, image: i, mounts: ['../data:/data'], python: env/bin/python}")
    project.write("runners/env/bin/real", "")
    (project.root / "runners/env/bin/python").symlink_to("real")
    project.write("suites/unit/suite.yaml", "{kind: pytest, paths: [test_a.py], requirements: ../r.txt}")
    project.write("suites/unit/test_a.py", "")
    project.write("suites/r.txt", "")
    [cell] = plan(project, "runners: {box: runners/box.yaml}\nsuites: {unit: suites/unit/suite.yaml}").cells
    assert cell.runner.mounts[0].source == str(project.root / "data")
    assert cell.runner.python == str(project.root / "runners/env/bin/python")
    assert cell.suite.root == project.root / "suites/unit"
    assert cell.suite.requirements == (project.root / "suites/r.txt",)
    assert cell.suite.source == project.root


def test_the_workflows_own_keys(project):
    plain = plan(project, "suites: {unit: {kind: pytest, fail_on_flaky: true}}")
    assert (plain.name, plain.timeout, plain.cells[0].name) == ("accelci", 6 * 3600, "unit/cpu")
    assert plain.cells[0].info.fail_on_flaky
    named = plan(project, workflow() + "name: 夜间\ntimeout: 2h")
    assert (named.name, named.timeout) == ("夜间", 7200)
