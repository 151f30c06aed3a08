"""What doctor runs on a lease, with the tests' Python, which may be 3.8. They go there as the run's source."""

NO_FRAMEWORK, NO_NODE, CLOSED_NODE, NO_PIP, NOT_ON_INDEX = range(70, 75)  # exit statuses

# A framework prints as it exits, so what counts is printed after that.
_SMALL_TEST = f"""\
import glob, importlib.util, os, subprocess, sys

def end(status, words):
    print(words)
    sys.exit(status)

plugin, device, pattern = sys.argv[1:]
python = "Python %d.%d ran" % sys.version_info[:2]
nodes = glob.glob(pattern)
closed = [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]
if closed:
    end({CLOSED_NODE}, "the tests' user may not open " + ", ".join(closed))
if not plugin:
    end(0, python)
if not importlib.util.find_spec(plugin):
    if pattern and not nodes:
        end({NO_NODE}, "there is no " + pattern + " where the tests run")
    end({NO_FRAMEWORK}, python + ", but has no " + plugin + " to compute with")
summed = subprocess.run([sys.executable, "add_up.py", plugin, device], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
lines = summed.stdout.decode(errors="replace").splitlines()
said = [line.partition("accelci: ")[2] for line in lines if "accelci: " in line]
if summed.returncode == 0 and not said:
    end(0, plugin + " added up a tensor on the card")
end(1, said[-1] if said else plugin + " ended with status %d: " % summed.returncode + "".join(lines[-1:]))
"""
_ADD_UP = """\
import importlib, sys
try:
    import torch
    importlib.import_module(sys.argv[1])
    total = torch.ones(1024, device=sys.argv[2]).sum().item()
    if total != 1024:
        raise ArithmeticError("1024 ones add up to %r" % total)
except Exception as error:
    while error.__cause__:  # torch wraps the error of a backend that does not load
        error = error.__cause__
    sys.exit("accelci: %s: %s" % (type(error).__name__, " ".join(str(error).split())[:250]))
"""
# Only at its most verbose does pip say why it could not read an index.
_ASK_INDEX = f"""\
import importlib.util, re, subprocess, sys, tempfile
if not importlib.util.find_spec("pip"):
    print("the tests' Python has no pip")
    sys.exit({NO_PIP})
with tempfile.TemporaryDirectory() as folder:
    flags = "-vv --no-deps --no-cache-dir --no-input --disable-pip-version-check --retries 0 --timeout 10".split()
    argv = [sys.executable, "-m", "pip", "download", *flags, "--dest", folder, "pip"]
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
said = done.stdout.decode(errors="replace")
refusals = re.findall(r"Could not fetch URL (\\S+): (.*) - skipping", said)
if done.returncode and refusals:
    address, why = max(refusals, key=lambda refusal: not refusal[1].startswith("404"))
    print("pip cannot read %s: %s" % (address, re.sub(r".*(Caused by |>: )", "", why).rstrip("')")[:200]))
    sys.exit({NOT_ON_INDEX} if why.startswith("404") else 1)
print("".join(re.findall(r"^ERROR: (.*)", said, re.MULTILINE)[-1:] or said.splitlines()[-1:]))
sys.exit(done.returncode)
"""
_DESCRIBE = """\
import os
room = os.statvfs("/dev/shm") if os.path.isdir("/dev/shm") else None
print(os.getuid(), room.f_blocks * room.f_frsize >> 20 if room else 0)
"""

FILES = {"small_test.py": _SMALL_TEST, "add_up.py": _ADD_UP, "ask_index.py": _ASK_INDEX, "describe.py": _DESCRIBE}
