"""A small project that selects its tests, and edits to a project."""


def edit(project, name, old, new):
    text = (project.root / name).read_text()
    assert text.count(old) == 1
    (project.root / name).write_text(text.replace(old, new))


def small_project(project, runner=None, **keys):
    """`test_a` and `test_b` each call one function of `ops.py`, and `test_c` none."""
    project.write("ops.py", "def a():\n    return 1\ndef b():\n    return 2\n")
    tests = "import ops\ndef test_a(): assert ops.a() == 1\ndef test_b(): assert ops.b() == 2\ndef test_c(): pass\n"
    project.pytest_suite(tests, runner, **{"tests_for": "auto", **keys})
    project.commit()


def open_pull_request(project, *change):
    project.git("checkout", "-qB", "pr", "main")
    edit(project, *change)
    project.git("commit", "-qam", "change")
