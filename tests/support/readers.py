import pytest

from accelci.results.foreign import read_results


@pytest.fixture
def read(tmp_path):
    """The tests, by id, in a file of this content."""

    def read(content):
        path = tmp_path / "given.xml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {test.id: test for test in read_results(path)}

    return read


@pytest.fixture
def outcomes(read):
    return lambda content: {name: test.outcome for name, test in read(content).items()}
