import subprocess
import sys


def test_what_pytest_writes(project, read):
    project.write(
        "test_it.py",
        """
        import pytest
        tries = []

        @pytest.fixture
        def card():
            yield
            raise OSError("reset failed")

        def test_good(): print("all well")
        def test_bad_twice(card): assert 1 == 2
        def test_skips(): pytest.skip("no bf16")

        @pytest.mark.flaky(reruns=2)
        def test_second_time():
            tries.append(1)
            assert len(tries) > 1

        def test_interrupts(): raise KeyboardInterrupt
        """,
    )
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml", "-o", "junit_logging=all"]
    subprocess.run(command, cwd=project.root, env=project.env, capture_output=True)
    tests = read((project.root / "out.xml").read_bytes())
    assert {name.removeprefix("test_it::"): test.outcome for name, test in tests.items()} == {
        "test_good": "passed",
        "test_bad_twice": "error",
        "test_skips": "skipped",
        "test_second_time": "flaky",
        "interrupted test": "error",
    }
    assert "all well" in tests["test_it::test_good"].attempts[0].details
    assert [attempt.outcome for attempt in tests["test_it::test_bad_twice"].attempts] == ["failed", "error"]
    assert tests["test_it::test_skips"].message == "no bf16"
