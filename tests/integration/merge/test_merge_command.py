import gzip

import pytest

from accelci.results.folder import RunFolder

GREEN = '<testsuite><testcase name="a"/></testsuite>'
RED = '<testsuite><testcase name="a"><failure message="boom"/></testcase></testsuite>'


@pytest.mark.smoke
def test_files_folders_and_globs(project):
    project.write("jobs/npu/junit.xml", GREEN)
    project.write("jobs/mlu/junit.xml", RED)
    project.write("jobs/mlu/coverage.xml", "<coverage/>")
    project.write("jobs/mlu/results.json", '{"speed": 3}')
    project.write("more/lint[1].xml", GREEN)
    done = project.accelci("merge", "jobs", "jobs/*/junit.xml", "more/lint[1].xml", "--out", "out").expect(1)
    verdicts = {cell["name"]: cell["verdict"] for cell in done.results["cells"]}
    assert verdicts == {"mlu/junit": "failed", "npu/junit": "passed", "lint[1]": "passed"}
    assert "Ignored 2 files without results: jobs/mlu/coverage.xml, jobs/mlu/results.json" in done.output
    assert (done.folder / "index.html").stat().st_size
    assert RunFolder(done.folder).load().verdict == "failed"


@pytest.mark.parametrize(
    ("name", "packed", "status"),
    [
        ("npu.xml.gz", gzip.compress(RED.encode()), 1),
        ("npu.log.gz", gzip.compress(b"[ RUN      ] Op.Add\n[  FAILED  ] Op.Add (1 ms)\n"), 1),
        ("npu.xml.gz", gzip.compress(RED.encode())[:-12], 2),
        ("source.tar.gz", b"not read", 0),
    ],
    ids=["JUnit", "log", "cut off", "archive"],
)
def test_a_red_file_counts_in_gzip_too(project, name, packed, status):
    project.write("jobs/cpu.xml", GREEN)
    project.write(f"jobs/{name}", packed)
    assert name.removesuffix(".gz") in project.accelci("merge", "jobs", "--out", "out").expect(status).output
