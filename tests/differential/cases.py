"""A small project for each plugin. Their tests differ in width, so that workers come and go."""

import csv
import html
import json
import re
from collections import Counter
from xml.etree import ElementTree

from differential.compare import Case, json_of

OPS = """
    def scale(x):
        '''
        >>> scale(0.1) * 3  # doctest: +FLOAT_CMP
        0.6
        '''
        return x * 2
    def clip(x):
        if x > 1:
            return 1
        return x
    def unused():
        return 0
"""
PASSING = {
    "ops.py": OPS,
    "tests/test_wide.py": """
        import ops, pytest
        @pytest.mark.devices(2)
        def test_scale(): assert ops.scale(1) == 2
        """,
    "tests/test_narrow.py": """
        import ops, pytest
        @pytest.mark.parametrize("x", range(4))
        def test_clip(x):
            print("clipping", x)
            assert ops.clip(x) <= 1
        """,
}
MIXED = PASSING | {
    "tests/test_mixed.py": """
        import warnings, pytest
        @pytest.fixture
        def broken(): raise RuntimeError("no data")
        def test_fails(): assert 1 == 2
        def test_setup(broken): pass
        def test_skips(): pytest.skip("not today")
        @pytest.mark.xfail
        def test_known(): assert False
        def test_warns(record_property):
            record_property("loss", 0.5)
            warnings.warn("falls back to CPU")
        """
}
CONTROLLER_HOOKS = """
    import json, os, shutil, tempfile, pytest
    nodes, seen = [], []
    def pytest_configure(config):
        if not hasattr(config, "workerinput"):
            os.environ["SCRATCH"] = tempfile.mkdtemp()
            os.mkdir("model_cache")
            with open("model_cache/weights", "w") as file: file.write("7")
    def pytest_configure_node(node): node.workerinput["shape"] = (2, b"3")
    def pytest_testnodedown(node, error): nodes.append(node.workeroutput.get("ran", 0))
    def pytest_runtest_logreport(report):
        if report.when == "call": seen.append(report.nodeid)
    @pytest.fixture(autouse=True)
    def shared(request, worker_id, testrun_uid):
        config = request.config
        assert config.workerinput["shape"] == (2, b"3") and open("model_cache/weights").read() == "7"
        assert (worker_id, testrun_uid) == (os.environ["PYTEST_XDIST_WORKER"], os.environ["PYTEST_XDIST_TESTRUNUID"])
        assert int(worker_id[2:]) < int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        with open(os.path.join(os.environ["SCRATCH"], request.node.name), "w") as file: file.write(testrun_uid)
        config.workeroutput["ran"] = config.workeroutput.get("ran", 0) + 1
    def pytest_sessionfinish(session):
        if not hasattr(session.config, "workerinput"):
            uids = {name: open(os.path.join(os.environ["SCRATCH"], name)).read() for name in os.listdir(os.environ["SCRATCH"])}
            with open("summary.json", "w") as file:
                json.dump([sum(nodes), sorted(seen), sorted(uids), len(set(uids.values()))], file)
            shutil.rmtree("model_cache")
            shutil.rmtree(os.environ["SCRATCH"])
"""  # noqa: E501
CLEARS_AT_EACH_START = """
    import os, shutil, pytest
    def pytest_configure():
        shutil.rmtree("plots", ignore_errors=True)
        os.makedirs("plots", exist_ok=True)
    @pytest.fixture(autouse=True)
    def plot(request): open(f"plots/{request.node.name}", "w").close()
"""
FILE_FOR_EACH_WORKER = """
    import glob, json, os, shutil, pytest
    @pytest.fixture(scope="session")
    def ran(worker_id):
        yield (names := [])
        with open(f"parts/{worker_id}.json", "w") as file: json.dump(names, file)
    @pytest.fixture(autouse=True)
    def note(request, ran): ran.append(request.node.name)
    def pytest_configure(config): os.makedirs("parts", exist_ok=True)
    def pytest_sessionfinish(session):
        if not hasattr(session.config, "workerinput"):
            names = [name for part in glob.glob("parts/gw*.json") for name in json.load(open(part))]
            with open("summary.json", "w") as file: json.dump(sorted(names), file)
            shutil.rmtree("parts")
"""
IN_ORDER = """
    import pytest
    done = []
    @pytest.mark.parametrize("step", [pytest.param(n, marks=pytest.mark.devices(1 + n % 2)) for n in range(4)])
    def test_stage(step):
        done.append(step)
        assert len(done) == step + 1
"""
DRAWN = """
    import random, pytest
    @pytest.mark.parametrize("rows", [random.randrange(10**6) for _ in range(4)])
    def test_shape(rows): pass
"""


def _lines_covered(path):
    lines = (
        (each.get("filename"), line) for each in ElementTree.parse(path).iter("class") for line in each.iter("line")
    )
    return sorted((file, *map(line.get, ("number", "hits", "condition-coverage"))) for file, line in lines)


def _html_results(path):
    blob = json.loads(html.unescape(re.search(r'data-jsonblob="([^"]*)"', path.read_text())[1]))
    return {name: [(run["result"], "clipping" in run["log"]) for run in runs] for name, runs in blob["tests"].items()}


def _json_report(path):
    report = json_of(path)
    tests = {test["nodeid"]: (test["outcome"], test.get("user_properties")) for test in report["tests"]}
    return (
        tests,
        report["summary"],
        report["exitcode"],
        {each["message"] for each in report["warnings"] if each["category"] == "UserWarning"},
    )


def _report_log(path):
    entries = map(json.loads, path.read_text().splitlines())
    return Counter((e["nodeid"], e["when"], e["outcome"]) for e in entries if e["$report_type"] == "TestReport")


def _allure(folder):
    return sorted((each["name"], each["status"]) for each in map(json_of, folder.glob("*-result.json")))


def _with(source, base=PASSING):
    return base | {"tests/test_it.py": source}


_COVERAGE = "--cov=ops --cov-branch --cov-report=xml --cov-report=html --cov-fail-under="
CASES = {
    "hooks": Case("", "", PASSING | {"conftest.py": CONTROLLER_HOOKS}, {"summary.json": json_of}, only_with_xdist=True),
    "cleared folder": Case("", "", PASSING | {"conftest.py": CLEARS_AT_EACH_START}),
    "file for each worker": Case(
        "", "", PASSING | {"conftest.py": FILE_FOR_EACH_WORKER}, {"summary.json": json_of}, only_with_xdist=True
    ),
    "xdist loadfile": Case("xdist", "--dist loadfile", _with(IN_ORDER)),
    "xdist loadscope": Case("xdist", "--dist loadscope", _with(IN_ORDER)),
    "xdist loadgroup": Case(
        "xdist",
        "--dist loadgroup",
        _with(IN_ORDER + '    pytestmark = pytest.mark.xdist_group("stages")\n'),
        xdist_differs=True,  # before 3.9, it adds the group to each id
    ),
    "cov": Case("pytest_cov", f"{_COVERAGE}90", PASSING, {"coverage.xml": _lines_covered}),
    "cov missed": Case("pytest_cov", f"{_COVERAGE}91", PASSING, {"coverage.xml": _lines_covered}, status=1),
    "timeout": Case(
        "timeout", "", _with("import time, pytest\n@pytest.mark.timeout(1)\ndef test_it(): time.sleep(60)"), status=1
    ),
    "rerunfailures": Case(
        "rerunfailures",
        "--reruns 2",
        _with("tries = []\ndef test_it():\n    tries.append(1)\n    assert tries[2:]", MIXED),
        status=1,
    ),
    "forked": Case(
        "pytest_forked", "--forked", _with("import os\ndef test_it(): os.abort()", MIXED), status=1, oldest=True
    ),
    "asyncio": Case(
        "asyncio", "", _with("import pytest\n@pytest.mark.asyncio\nasync def test_it(): assert False"), status=1
    ),
    "mock": Case(
        "pytest_mock",
        "",
        _with(
            "def test_it(mocker):\n    for name in ('builtins.open', 'pickle.dumps', 'os.getpid'): mocker.patch(name)"
        ),
    ),
    "subtests": Case(
        "subtests",
        "",
        _with("def test_it(subtests):\n    for n in range(2):\n        with subtests.test(n=n): assert n"),
        status=1,
    ),
    "randomly": Case("randomly", "-p no:cacheprovider --randomly-seed=7", _with(DRAWN, MIXED), status=1),
    "random-order": Case("random_order", "--random-order", MIXED, status=1),
    "shard": Case("pytest-shard", "--num-shards=2 --shard-id=1", MIXED, status=1),
    "split": Case("pytest-split", "--splits=2 --group=2", MIXED),
    "flakefinder": Case("flakefinder", "--flake-finder --flake-runs=2", MIXED, status=1),
    "repeat": Case("repeat", "--count=2", MIXED, status=1),
    "hypothesis": Case(
        "hypothesispytest",
        "",
        _with("from hypothesis import given, strategies\n@given(strategies.integers())\ndef test_it(n): assert n < 9"),
        status=1,
    ),
    "doctestplus": Case("pytest_doctestplus", "--doctest-plus", PASSING | {"tests/examples.py": OPS}),
    "csv": Case(
        "pytest_csv",
        "--csv=tests.csv",
        MIXED,
        {
            "tests.csv": lambda path: sorted(
                (r["id"], r["status"]) for r in csv.DictReader(path.read_text().splitlines())
            )
        },
        status=1,
    ),
    "env": Case(
        "env",
        "",
        _with("import os\ndef test_it(): assert os.environ['MODE'] == 'eager'") | {"pytest.ini": "env = MODE=eager"},
    ),
    "order": Case(
        "pytest_order",
        "",
        PASSING
        | {
            "tests/test_a.py": "import ops, pytest\n@pytest.mark.order(-1)\ndef test_load(): assert ops.saved",
            "tests/test_b.py": "import ops, pytest\n@pytest.mark.order(1)\ndef test_save(): ops.saved = True",
        },
        xdist_differs=True,
    ),
    "dependency": Case(
        "dependency",
        "",
        _with(
            """
            import pytest
            @pytest.mark.devices(2)
            @pytest.mark.dependency()
            def test_save(): pass
            @pytest.mark.dependency(depends=["test_save"])
            def test_load(): assert False
            @pytest.mark.dependency(depends=["test_load"])
            def test_resume(): pass
            """
        ),
        status=1,
        xdist_differs=True,
    ),
    "benchmark": Case(
        "benchmark",
        "--benchmark-json=times.json --benchmark-max-time=0.01",
        _with("def test_it(benchmark): benchmark(sum, range(9))"),
        {
            "times.json": lambda path: (
                path.exists() and path.stat().st_size and [each["name"] for each in json_of(path)["benchmarks"]]
            )
        },
        xdist_differs=True,
    ),
    "html": Case(
        "metadata html html_fixtures", "--html=out/report.html", MIXED, {"out/report.html": _html_results}, status=1
    ),
    "json-report": Case("metadata pytest_jsonreport", "--json-report", MIXED, {".report.json": _json_report}, status=1),
    "reportlog": Case("pytest_reportlog", "--report-log=log.jsonl", MIXED, {"log.jsonl": _report_log}, status=1),
    "allure": Case(
        "allure_pytest",
        "--alluredir=allure --clean-alluredir --allure-no-capture",
        MIXED,
        {"allure": _allure},
        status=1,
    ),
    "sugar": Case("sugar", "--force-sugar", MIXED, status=1),
}
