"""The recorder, in real processes, and the selector on what it has recorded."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from accelci.app.selection import SourceChange
from accelci.plan.impact.graph import UsageGraph
from accelci.plan.impact.selector import impact_of
from accelci.results.folder import RunFolder
from accelci.results.usage import joined, parts_in
from rig.needs import require
from support.project import REPOSITORY
from support.selection import edit, open_pull_request, small_project
from support.selection_cases import BREAKING, write_project

OLDEST = REPOSITORY / ".cache/python3.8/bin/python"
FRAMEWORKS = REPOSITORY / ".venv-frameworks/bin/python"


def impact(project, run, *change):
    """Why the cell would run whole, and the tests that the edit selects."""
    record = joined(parts_in(RunFolder(run.folder), run.results["cells"][0]["name"]))
    edit(project, *change)
    source = SourceChange(project.root, record.commit)
    files = [source.file(path, project.root) for path in source.paths]
    found = impact_of(UsageGraph(record, source.modes, source.recorded), files, {})
    project.git("checkout", "-q", ".")
    return found.why_whole and found.why_whole.kind.value, {test.rpartition("::")[2] for test in found.reasons}


@pytest.mark.parametrize("python", [sys.executable, pytest.param(OLDEST, marks=pytest.mark.extended)], ids=["", "3.8"])
def test_each_edit_selects_the_tests_that_it_breaks(project, python):
    require(shutil.which(python), "needs the Python 3.8 that .ci/set-up installs")
    project.runner["python"] = str(python)
    write_project(project)
    run = project.accelci("run").expect(0)
    for name, (*change, broken) in BREAKING.items():
        why_whole, selected = impact(project, run, *change)
        if name == "a registry":
            assert why_whole == "acts_on_import"
        else:
            assert (name, why_whole, broken - selected) == (name, None, set())
            # The server runs beside all later tests, and any of them may read a variable.
            assert ("test_idle" in selected) == (name == "a shared server" or "a variable" in name), name
    always = {"test_unwatched"}
    assert impact(project, run, *BREAKING["a function"][:3]) == (None, {"test_add", *always})
    by_default = {"test_default", "test_looked_up", "test_printed", "test_starred", "test_by_name", "test_located"}
    assert impact(project, run, *BREAKING["a default"][:3]) == (None, by_default | always)
    assert impact(project, run, *BREAKING["a data file"][:3]) == (None, {"test_shape", *always})
    assert impact(project, run, "lib/shared.py", "pass", "1 / 0") == (None, {"test_link_1", "test_link_2", *always})
    assert impact(project, run, "lib/mlu.py", "1", "2") == (None, always)
    assert impact(project, run, "lib/plain.py", "return 0", "return 1") == (None, always)
    assert impact(project, run, "README.md", "Hello", "Bye") == (None, always)
    assert impact(project, run, "csrc/gather.cc", "int", "long")[0] == "native_source"
    assert impact(project, run, "lib/kernels.py", "return 15", "return 0")[0] == "compiled_function"


@pytest.mark.extended
def test_the_edits_break_those_tests_under_plain_pytest(project):
    write_project(project)
    for name, (*change, broken) in BREAKING.items():
        edit(project, *change)
        command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "tests"]
        env = project.env | {"PYTHONDONTWRITEBYTECODE": "1"}
        said = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True).stdout
        assert {line.split()[1].partition("::")[2] for line in said.splitlines() if "FAILED" in line} == broken, name
        project.git("checkout", "-q", ".")


def test_recording_leaves_coverage_as_it_is(project):
    source = '''
        def branches(x):
            """Text."""
            if x:
                return 1
            return 2
        def loop(xs):
            for x in xs:
                yield x
        def never():
            global y
            y = 1
        def empty():
            """Text."""
    '''
    project.write("ops.py", source)
    tests = "import ops\ndef test_it():\n    assert ops.branches(1) and [*ops.loop([1])] and not ops.empty()\n"
    tests += "    assert ops.branches.__doc__ == 'Text.'\n"
    project.pytest_suite(tests, tests_for="auto", args="--cov=ops --cov-branch --cov-fail-under=1")
    project.commit()
    recorded = project.accelci("run").expect(0)
    project.git("clean", "-qf")  # of coverage's data
    assert impact(project, recorded, "ops.py", "return 2", "return 3") == (None, {"test_it"})
    project.git("checkout", "-qb", "other")
    plain = project.accelci("run").expect(0)
    assert not (plain.folder / "usage").exists()
    with_probes, without = (run.results["cells"][0]["sessions"][0]["code_coverage"] for run in (recorded, plain))
    assert with_probes == without
    assert without["files"]["ops.py"][1] == "5 11 3>5"


@pytest.mark.extended
@pytest.mark.parametrize("python", [sys.executable, OLDEST], ids=["", "3.8"])
def test_the_recorder_calls_no_built_in_that_a_test_has_mocked(project, python):
    require(shutil.which(python), "needs the Python 3.8 that .ci/set-up installs")
    project.runner["python"] = str(python)
    project.write("ops.py", "def read():\n    with open('data.txt', 'rb') as file:\n        return file.read()\n")
    project.write("data.txt", "1")
    tests = """
        import builtins, sys, ops, pytest
        @pytest.mark.parametrize("name", "bytes int isinstance len next vars _getframe".split())
        def test_it(name):
            holder, calls = vars(sys if name == "_getframe" else builtins), []
            real, holder[name] = holder[name], lambda *given: calls.append(given)
            try:
                ops.read()
            finally:
                holder[name] = real
            assert not calls
    """
    project.pytest_suite(tests, tests_for="auto")
    project.commit()
    why_whole, selected = impact(project, project.accelci("run").expect(0), "data.txt", "1", "2")
    assert (why_whole, len(selected)) == (None, 7)


def test_what_hooks_and_other_packages_keep_for_themselves_selects_nothing(project):
    project.write("ops.py", "def a():\n    return 1\n")
    # As a SWIG module's `cvar`, this object has a type without a module.
    odd = "class Meta(type):\n    __module__ = property()\ncvar = Meta('Odd', (), {})()\n"
    (library := project.root.parent / "library").mkdir()
    (library / "other.py").write_text(f"import os\n{odd}def start(): os.environ['OTHER_CACHE'] = 'x'\n")
    conftest = """
        import pytest
        KEY, SECONDS = pytest.StashKey(), {}
        def pytest_runtest_makereport(item, call): item.stash[KEY] = call.when
        def pytest_runtest_logreport(report): SECONDS[report.nodeid] = report.duration
    """
    project.write("conftest.py", conftest)
    tests = """
        import ops, other, pytest
        from hypothesis import given, strategies
        def test_a(): assert ops.a() and other.cvar and not other.start()
        @given(strategies.integers())
        def test_given(n): pass
        @pytest.mark.parametrize("n", range(12))
        def test_idle(n, tmp_path): pass
    """
    project.pytest_suite(tests, tests_for="auto", env={"PYTHONPATH": str(library)})
    project.commit()
    assert impact(project, project.accelci("run").expect(0), "ops.py", "1", "2") == (None, {"test_a"})


@pytest.mark.extended
def test_recording_loads_no_lazy_module(project):
    require(shutil.which(OLDEST), "needs the Python 3.8 that .ci/set-up installs")  # later ones load it themselves
    project.runner["python"] = str(OLDEST)
    project.write("heavy.py", "raise SystemError('loaded')")
    tests = """
        import importlib.util, sys
        def test_it():
            spec = importlib.util.find_spec("heavy")
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules["heavy"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["heavy"])
            importlib.import_module("heavy")
            del sys.modules["heavy"]
    """
    project.pytest_suite(tests, tests_for="auto")
    project.commit()
    assert (project.accelci("run").expect(0).folder / "usage").exists()


def test_comparing_an_installed_copy_with_its_source_is_no_use_of_that(project, tmp_path):
    project.write("src/pkg/__init__.py", "def a():\n    return 1\n")
    project.write("conftest.py", "import pkg")
    venv.create(tmp_path / "venv")
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "editable.pth").write_text(f"{project.root / 'src'}\n{sysconfig.get_path('purelib')}")
    project.runner["python"] = str(tmp_path / "venv/bin/python")
    project.pytest_suite("import pkg\ndef test_a(): assert pkg.a()\ndef test_b(): pass", tests_for="auto")
    project.commit()
    assert impact(project, project.accelci("run").expect(0), "src/pkg/__init__.py", "1", "0") == (None, {"test_a"})


@pytest.mark.extended
def test_a_search_of_the_source_always_runs(project):
    tests = """
        import subprocess
        def test_search(): subprocess.call(["git", "grep", "TODO"])
        def test_version(): subprocess.call(["git", "--version"])
    """
    project.write("notes.md", "DONE")
    project.pytest_suite(tests, tests_for="auto")
    project.commit()
    assert impact(project, project.accelci("run").expect(0), "notes.md", "DONE", "TODO") == (None, {"test_search"})


def test_ctest_entries_are_recorded_and_a_rule_narrows_a_kernel(project):
    require(shutil.which("ctest"), "needs cmake")
    project.write("ops.py", "def gather():\n    return 1\ndef scatter():\n    return 2\n")
    project.write("gather_kernel.cc", "int gather();")
    for op in ("gather", "scatter"):
        project.write(f"test_{op}_op.py", f"import ops\nassert ops.{op}()\n")
    entries = [f"add_test(test_{op}_op cmake -E env A=b python3 test_{op}_op.py)" for op in ("gather", "scatter")]
    project.write("CTestTestfile.cmake", "\n".join([*entries, "add_test(native true)"]))
    project.workflow({"ops": {"kind": "ctest", "tests_for": ["auto", {"gather_kernel.cc": ["test_gather_op"]}]}})
    project.commit()
    project.accelci("run").expect(0)
    open_pull_request(project, "gather_kernel.cc", "int", "long")
    assert project.accelci("run", "--changed-since", "main").expect(0).outcomes() == {"test_gather_op": "passed"}
    open_pull_request(project, "ops.py", "return 2", "return 0")
    outcomes = project.accelci("run", "--changed-since", "main").expect(1).outcomes()
    assert outcomes == {"test_scatter_op": "failed", "native": "passed"}


@pytest.mark.extended
def test_a_native_library_selects_the_tests_of_its_process_and_a_changed_one_outside_runs_all(project, tmp_path):
    require(shutil.which("gcc"), "needs gcc")

    def build(path, more=""):
        code = f"int one() {{ return 1; }} {more}"
        subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", path, "-"], input=code, text=True, check=True)

    small_project(project)
    build(own := project.root / "libown.so")
    build(outside := tmp_path / "libdriver.so")
    project.write("test_native.py", f"import ctypes\ndef test_n(): [*map(ctypes.CDLL, {[str(own), str(outside)]})]")
    project.commit()
    project.accelci("run").expect(0)
    open_pull_request(project, "ops.py", "return 1", "return 0 + 1")
    build(own, "int two;")
    assert "in: it reads or loads libown.so" in project.accelci("plan", "--tests", "--changed-since", "main").output
    build(outside, "char table[99999] = {1};")
    assert f"record's in {outside}" in project.accelci("plan", "--tests", "--changed-since", "main").output


@pytest.mark.extended
def test_an_installed_copy_stands_for_its_source_and_what_the_build_runs_is_a_build_file(project):
    project.write("src/pkg/__init__.py", "def a():\n    return 1\n")
    project.write("generate.py", "print('generated')\n")
    build = "python3 generate.py && mkdir -p out/site-packages && cp -r src/pkg out/site-packages/"
    tests = "import pkg\ndef test_a(): assert 'site-packages' in pkg.__file__ and pkg.a()\ndef test_b(): pass"
    project.pytest_suite(tests, tests_for="auto", build=build, env={"PYTHONPATH": "out/site-packages"})
    project.commit()
    run = project.accelci("run").expect(0)
    assert impact(project, run, "src/pkg/__init__.py", "1", "0") == (None, {"test_a"})
    assert impact(project, run, "generate.py", "generated", "other")[0] == "build_file"


@pytest.mark.extended
@pytest.mark.frameworks
def test_torch_compiles_a_probed_function_whole_and_a_change_to_it_runs_the_cell_whole(project):
    require(FRAMEWORKS.exists(), "needs `make frameworks`")
    source = """
        import torch
        def inlined(x):
            return x + 1
        def outer(x):
            return inlined(x) * 2
        def eager(x):
            return x + 3
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 4
            @staticmethod
            def backward(ctx, grad):
                return grad * 4
    """
    project.write("model.py", source)
    project.write("script.py", "def scripted(x):\n    return x + 3\n")
    tests = """
        import pytest, torch, model, script
        graphs = []
        def keep(graph, _): return graphs.append(graph) or graph
        compiled = torch.compile(model.outer, fullgraph=True, backend=keep)
        @pytest.mark.parametrize("n", range(2))
        def test_compiled(n): assert compiled(torch.ones(1)) == 4 and len(graphs) == 1
        def test_function():
            x = torch.ones(1, requires_grad=True)
            torch.compile(lambda x: model.Double.apply(x), fullgraph=True, backend="eager")(x).backward()
            assert x.grad == 4
        def test_scripted(): assert torch.jit.script(script.scripted)(torch.ones(1)) == 4
        def test_eager(): assert model.eager(1) == 4
    """
    project.pytest_suite(tests, {"python": str(FRAMEWORKS), "devices": 1}, tests_for="auto")
    project.commit()
    run = project.accelci("run", timeout=600).expect(0)
    assert impact(project, run, "model.py", "x + 1", "x + 0")[0] == "compiled_function"
    assert impact(project, run, "script.py", "x + 3", "x + 0")[0] == "compiled_function"
    why_whole, selected = impact(project, run, "model.py", "x + 3", "x + 0")
    assert (why_whole, "test_eager" in selected, "test_scripted" in selected) == (None, True, False)
