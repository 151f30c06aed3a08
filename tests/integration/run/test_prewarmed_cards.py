"""A worker imports while another lease has its cards, and opens them only once they are its own."""

import pytest

from support.backends import in_rig, journal

pytestmark = pytest.mark.engine

# Each process leaves files that say how far it has come.
CONFTEST = """
import atexit, ctypes, glob, os, socket, subprocess, time
def note(what):
    if "PYTEST_XDIST_WORKER" in os.environ: open(f"{{what}}-{{os.environ['ACCELCI_LEASE']}}", "w").close()
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
def open_natively():
    for card in libc.getenv(b"ACCELCI_DEVICES").split(b","): libc.close(libc.open(b"/dev/davinci" + card, 0))
import slow
note("imported")
import quick
{use}
"""
TESTS = """
import glob, os, time, pytest
@pytest.mark.devices(2)
def test_wide():
    while len(glob.glob("imported-*")) < {processes}: time.sleep(0.05)
    time.sleep(1)
    assert len(glob.glob("used-*")) == 1
    open("wide-has-ended", "w").write(" ".join(glob.glob("imported-*")))
@pytest.mark.parametrize("n", range(2))
def test_narrow(n):
    assert os.path.exists(f"used-{{os.environ['ACCELCI_LEASE']}}")
    print("prewarmed:", f"imported-{{os.environ['ACCELCI_LEASE']}}" in open("wide-has-ended").read().split())
"""
NATIVE = "open_natively(); note('used')"


@pytest.fixture
def cards(project, rig):
    in_rig(project, rig)
    project.runner["devices"] = [4, 6]
    project.write("slow.py", "import os\nsettings = {name: value for name, value in os.environ.items()}")
    project.write("quick.py", "")
    project.write("builder.py", "import os\nif 'PYTEST_XDIST_WORKER' in os.environ: open('built', 'w').close()")
    return project


def in_place(project):
    project.runner = {"vendor": "ascend", "devices": [4, 6]}


def prewarmed(project, use, processes=3, options=(), **keys):
    project.write("conftest.py", CONFTEST.format(use=use))
    project.pytest_suite(TESTS.format(processes=processes), timeout=20, **keys)
    run = project.accelci("run", *options).expect(0)
    return {run.log(f"test_narrow[{n}]").split()[-1] for n in range(2)} == {"True"}


def test_in_a_container(cards):
    assert prewarmed(cards, NATIVE)


@pytest.mark.variants
@pytest.mark.parametrize(
    "use",
    [
        NATIVE,
        "os.getenv('ASCEND_RT_VISIBLE_DEVICES'); note('used')",
        "subprocess.run(['true']); note('used')",
        "atexit.register(print); note('used')",
        "class Own:\n    def pytest_sessionstart(self): note('used')\n"
        "def pytest_configure(config): config.pluginmanager.register(Own())",
        "def pytest_configure(config): config.add_cleanup(print); note('used')",
        "socket.socket().close(); note('used')",
        f"if not os.path.exists('built'):\n    import builder\n{NATIVE}",
    ],
    ids=["native", "variable", "command", "atexit", "session", "cleanup", "socket", "cache"],
)
def test_it_waits_before_anything_that_may_reach_a_card_or_needs_undoing(cards, use):
    in_place(cards)
    assert prewarmed(cards, use)


def test_a_card_that_has_passed_the_probe_is_not_probed_again(cards):
    in_place(cards)
    cards.runner["probe"] = f"echo $ACCELCI_DEVICES >> {cards.root}/probed"
    assert prewarmed(cards, NATIVE)
    assert sorted((cards.root / "probed").read_text().split()) == ["4", "6"]


def test_a_controller_that_awaits_each_worker_gets_none_that_may_be_killed(cards):
    in_place(cards)
    only_there = "def pytest_configure(config): hasattr(config, 'workerinput') or config.pluginmanager.register(Own())"
    hooks = f"class Own:\n    def pytest_testnodedown(self): pass\n{only_there}"
    assert not prewarmed(cards, f"{NATIVE}\n{hooks}", processes=1)


def test_a_skip_that_the_test_beside_it_has_caused_does_not_stand(cards):
    in_place(cards)
    cards.pytest_suite(
        """
        import glob, os, time, pytest
        if os.environ["PYTEST_XDIST_WORKER"] != "gw0" and not os.path.exists("ended"):
            while not os.path.exists("busy"): time.sleep(0.05)
        is_busy = os.path.exists("busy")
        open(f"collected-{os.getpid()}", "w").close()
        @pytest.mark.devices(2)
        def test_wide():
            open("busy", "w").close()
            while len(glob.glob("collected-*")) < 2: time.sleep(0.05)
            os.rename("busy", "ended")
        @pytest.mark.skipif(is_busy, reason="the port is taken")
        def test_narrow(): assert False
        """,
        timeout=20,
    )
    assert cards.accelci("run").expect(1).outcomes() == {"test_wide": "passed", "test_narrow": "failed"}


def test_the_first_worker_for_tests_is_gw0(cards):
    in_place(cards)
    cards.pytest_suite("import os\ndef test_it(): assert os.environ['PYTEST_XDIST_WORKER'] == 'gw0'")
    cards.accelci("run").expect(0)


def test_a_forks_container_is_never_shown_a_card_that_it_does_not_hold(cards):
    cards.write("conftest.py", CONFTEST.format(use=NATIVE))
    cards.pytest_suite(TESTS.format(processes=1))
    base = cards.commit()
    run = cards.accelci("run", "--untrusted", "--base", base).expect(0)
    assert all(event["devices"] for event in journal(run.folder) if event["event"] == "worker_started")
