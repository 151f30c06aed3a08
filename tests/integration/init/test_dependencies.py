import pytest

from accelci.app.init.detect import first_workflow
from support.packages import BACKEND, wheel

PIP = "python3 -m pip install"
BUILT = '[build-system]\nrequires = ["hatchling"]\n'
PROJECT = '[project]\nname = "mine"\ndependencies = ["numpy>=2; os_name != \'nt\'"]\n'
EXTRAS = '[project.optional-dependencies]\ndev = ["mypy"]\ntest = ["hypothesis"]\n'


@pytest.mark.slow
@pytest.mark.extended
def test_a_project_that_has_only_pyproject_toml_passes(project, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    for name in ("needed", "for_tests"):
        (wheels / f"{name}-1-py3-none-any.whl").write_bytes(wheel(name, 1))
    project.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    needs = r"Requires-Dist: needed\nProvides-Extra: test\nRequires-Dist: for_tests; extra == 'test'\n"
    project.write("backend.py", BACKEND.replace(r"\nVersion: 1\n", rf"\nVersion: 1\n{needs}"))
    project.write(
        "pyproject.toml",
        """
        build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
        [project]
        name = "mine"
        version = "1"
        dependencies = ["needed"]
        optional-dependencies = {test = ["for_tests"]}
        """,
    )
    project.write("src/mine.py", "from needed import VERSION")
    project.write("tests/test_it.py", "import for_tests, mine\ndef test_it(): assert mine.VERSION == for_tests.VERSION")
    project.commit()
    assert "No dependency" not in project.accelci("init").expect(0).output
    assert project.accelci("run").expect(0).outcomes() == {"test_it": "passed"}
    project.write("src/mine.py", "VERSION = 2")
    again = project.accelci("run").expect(1)
    assert "assert 2 == 1" in again.test("test_it")["message"]
    assert "making the environment" not in again.output


@pytest.mark.slow
@pytest.mark.extended
def test_a_project_with_a_build_keeps_its_environment_and_gets_the_versions_that_it_now_asks_for(project, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    for version in (1, 2):
        (wheels / f"needed-{version}-py3-none-any.whl").write_bytes(wheel("needed", version))
    project.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}

    def ask_for(version):
        backend = BACKEND.replace(r"\nVersion: 1\n", rf"\nVersion: 1\nRequires-Dist: needed=={version}\n")
        project.write("backend.py", backend)
        project.write(
            "pyproject.toml",
            f"""
            build-system = {{requires = [], build-backend = "backend", backend-path = ["."]}}
            project = {{name = "mine", version = "1", dependencies = ["needed=={version}"]}}
            tool.setuptools_scm = {{}}
            """,
        )
        project.write("tests/test_it.py", f"import mine\ndef test_it(): assert mine.VERSION == {version}")

    project.write("src/mine.py", "from needed import VERSION")
    ask_for(1)
    project.commit()
    project.accelci("init").expect(0)
    assert "making the environment" in project.accelci("run").expect(0).output
    ask_for(2)
    assert "making the environment" not in project.accelci("run").expect(0).output
    ask_for(1)
    project.accelci("run").expect(0)


@pytest.mark.parametrize(
    ("files", "keys", "advice"),
    [
        ({"pyproject.toml": BUILT + PROJECT + EXTRAS}, {"setup": f"{PIP} --editable '.[test]' pytest"}, None),
        (
            {"pyproject.toml": BUILT + PROJECT + '[dependency-groups]\ndev = ["mypy"]'},
            {"setup": [f"{PIP} 'pip>=25.1'", f"{PIP} --editable . --group dev pytest"]},
            None,
        ),
        (
            {"pyproject.toml": PROJECT + EXTRAS},
            {"setup": f"""{PIP} 'numpy>=2; os_name != '"'"'nt'"'"'' hypothesis pytest"""},
            "builds no package",
        ),
        (
            {"setup.py": "setup(install_requires=['numpy'], ext_modules=[])"},
            {"setup": f"{PIP} --editable . pytest", "build": f"{PIP} --editable ."},
            None,
        ),
        (
            {"pyproject.toml": BUILT.replace("hatchling", "hatch-vcs") + '[project]\nname = "mine"\n' + EXTRAS},
            {"setup": f"{PIP} hypothesis pytest", "build": f"{PIP} --editable '.[test]'"},
            None,
        ),
        (
            {"setup.py": "setup(install_requires=read('requirements.txt'))", "requirements.txt": ""},
            {"requirements": ["requirements.txt"]},
            None,
        ),
        (
            {"setup.py": "setup(install_requires=['numpy'], extras_require={})", "requirements-dev.txt": ""},
            {"requirements": ["requirements-dev.txt"], "setup": f"{PIP} --editable . pytest"},
            "Extras are read only",
        ),
        (
            {"setup.py": "setup(ext_modules=[])", "requirements.txt": ""},
            {"requirements": ["requirements.txt"], "build": f"{PIP} --editable ."},
            None,
        ),
        (
            {
                "pyproject.toml": '[project]\nname = "my-p"\noptional-dependencies = '
                '{a = ["idna", "my-p[test]"], test = ["My_P[a]"]}'
            },
            {"setup": f"{PIP} idna pytest"},
            "builds no package",
        ),
        (
            {"pyproject.toml": BUILT + '[tool.poetry]\ndependencies.numpy = "^2"\ngroup.dev.dependencies.a = "*"'},
            {"setup": f"{PIP} --editable . pytest"},
            "Poetry's groups",
        ),
        (
            {"pyproject.toml": BUILT + PROJECT, "tests/unit/common.py": "DistributedTest"},
            {"setup": ["cd ..", f"{PIP} --editable . pytest"]},
            None,
        ),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 100"}, {}, "No dependency"),
        ({"pyproject.toml": "project = 3\ntool = []\ndependency-groups = 'test'"}, {}, "No dependency"),
        ({"pyproject.toml": "[project"}, {}, "cannot be read"),
        ({"pyproject.toml": b"\xff"}, {}, "cannot be read"),
    ],
)
def test_what_is_installed(project, monkeypatch, files, keys, advice):
    monkeypatch.setenv("PATH", project.env["PATH"])
    for name, text in {"tests/test_it.py": "", **files}.items():
        project.write(name, text)
    for vendors in ([], ["ascend"]):
        draft = first_workflow(project.root, vendors, None)
        suite = draft.keys["suites"]["tests"]
        assert {key: suite[key] for key in ("requirements", "setup", "build") if key in suite} == keys
        assert advice in draft.advice[0] if advice else not draft.advice


def test_pytest_is_installed_where_it_may_be_missing(project, monkeypatch):
    project.write("tests/test_it.py", "")
    monkeypatch.setenv("PATH", project.env["PATH"])
    assert first_workflow(project.root, [], "mine:1").keys["suites"]["tests"]["setup"] == f"{PIP} pytest"
    project.write("bin/python3", "#!/bin/sh\nexit 1").chmod(0o755)
    monkeypatch.setenv("PATH", str(project.root / "bin"))
    assert first_workflow(project.root, [], None).keys["suites"]["tests"]["setup"] == f"{PIP} pytest"
