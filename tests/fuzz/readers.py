"""Mutates result files and feeds them to the readers. Not part of the test suite.

    nice python tests/fuzz/readers.py FOLDER... [--seconds 300] [--seed 1] [--keep DIR]

A reader may refuse a file. It may not crash, stall, give results that cannot be stored, or pass XML that is cut off.
"""

import argparse
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

from pydantic import TypeAdapter

from accelci.errors import UsageError
from accelci.model import Case, TestResult
from accelci.results.foreign import cases_in_output, nothing_ran, read_results
from accelci.results.verdict import blocks

RESULTS = TypeAdapter(tuple[TestResult, ...])
CASES = TypeAdapter(tuple[Case, ...])
STALL_SECONDS = 3
TOKENS = [
    *(b"\0", b"\xff", b"\xed\xa0\x80", b"\r", b"\n", b"\x1b[0m", b"&#0;", b"&x;", b"]]>", b"<![CDATA[", b"<!--", b" "),
    *(b"<testcase>", b"</testcase>", b"<testsuite>", b"</testsuite>", b"<failure/>", b"<rerunError/>", b"<a:b/>"),
    *(
        b"<Test>",
        b"<Value>",
        b' name=""',
        b' type="not_run"',
        b"9" * 30,
        b"-1",
        b"1e999",
        "²٣".encode(),
        b" ... ",
        b"(",
    ),
]


def mutate(data, corpus, rng):
    for _ in range(rng.choice((1, 1, 2, 4, 16))):
        # Whole tags and lines keep a file legible, which reaches further into the readers.
        grain = rng.choice((rb"(?=<)", rb"(?<=\n)", rb'(?<=")', rb"(?<= )"))
        parts, others = re.split(grain, data), re.split(grain, rng.choice(corpus))
        at, to = rng.randrange(len(parts)), rng.randrange(len(parts))
        match rng.randrange(8):
            case 0:
                del parts[at : at + rng.choice((1, 1, 2, 10))]
            case 1:
                parts.insert(at, rng.choice(TOKENS))
            case 2:
                parts.insert(at, rng.choice(others))
            case 3:
                parts[at] = rng.choice(others)
            case 4:
                parts[at], parts[to] = parts[to], parts[at]
            case 5:
                parts.insert(
                    at, (parts[to][:100] if rng.random() < 0.5 else rng.choice(TOKENS)) * rng.choice((2, 3000))
                )
            case 6:
                parts[at] = parts[at][: rng.randrange(len(parts[at]) + 1)] + rng.randbytes(rng.randrange(3))
            case 7:
                del parts[at + 1 :]
        data = b"".join(parts)[:500_000]
    return data


def check(data, file):
    file.write_bytes(data)
    started = time.process_time()
    text = data.decode(errors="surrogateescape")
    cases = cases_in_output(text)
    CASES.dump_json(cases)
    assert not nothing_ran(text) or all(case.outcome == "skipped" for case in cases)
    try:
        tests = read_results(file)
    except UsageError:
        tests = ()
    assert time.process_time() - started < STALL_SECONDS, "stalled"
    assert RESULTS.validate_json(RESULTS.dump_json(tests)) == tests
    assert len({test.id for test in tests}) == len(tests)
    if data.startswith(b"<?xml") and not data.rstrip().endswith(b">"):
        assert not tests or any(map(blocks, tests)), "cut off, and green"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="with *.xml and *.log files to start from")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=Path(tempfile.gettempdir()), help="where findings go")
    args = parser.parse_args()
    files = sorted(path for folder in args.folders for path in folder.rglob("*") if path.suffix in (".xml", ".log"))
    corpus = [path.read_bytes() for path in files]
    if not corpus:
        parser.error("the folders hold no *.xml or *.log file")
    rng, deadline, tried, findings = random.Random(args.seed), time.monotonic() + args.seconds, 0, set()
    with tempfile.TemporaryDirectory() as scratch:
        while time.monotonic() < deadline:
            tried += 1
            data = mutate(rng.choice(corpus), corpus, rng)
            try:
                check(data, Path(scratch, "input"))
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (place := (frame.filename, frame.lineno)) not in findings:
                    findings.add(place)
                    kept = args.keep / f"finding-{args.seed}-{tried}"
                    kept.write_bytes(data)
                    print(f"{kept}: {frame.filename}:{frame.lineno}: {error!r:.200}", flush=True)
    print(f"{tried:,} inputs, {len(findings)} findings")
    return bool(findings)


if __name__ == "__main__":
    sys.exit(main())
