"""A project with a test for each way to depend on code that a line tracer misses, and the edits that break them."""

FILES = {
    "lib/__init__.py": "",
    "lib/plain.py": "def add(a, b):\n    return a + b\ndef unused():\n    return 0\n",
    "lib/sizes.py": "def block():\n    return 128\n",
    "lib/config.py": "from lib.sizes import block\nBLOCK = block()\n",
    "lib/limits.py": "MOST = 8\nclass Card:\n    memory = 64\n",
    "lib/slow.py": """
        import functools
        def weights():
            return 3
        @functools.lru_cache(None)
        def model():
            return weights()
        def rate():
            return 5
        _RATES = {}
        def remembered():
            if "rate" not in _RATES:
                _RATES["rate"] = rate()
            return _RATES["rate"]
        def size():
            return 6
        class Lazy:
            _size = None
            def get(self):
                if self._size is None:
                    self._load()
                return self._size
            def _load(self):
                self._size = size()
        LAZY = Lazy()
        def tune():
            return "7"
        def on_disk(file):
            if not file.exists():
                file.write_text(tune())
            return file.read_text()
    """,
    "lib/shared.py": "def close():\n    pass\ndef connect():\n    return 'up'\ndef late():\n    return 'late'\n",
    "lib/rank.py": "def reduce():\n    return 10\ndef forked():\n    return 11\ndef serve():\n    return 12\n",
    "lib/threads.py": "def backward(box):\n    box.append(13)\n",
    "lib/table.py": "OPS = {}\ndef register(name, value):\n    OPS[name] = value\n",
    "lib/ops.py": "from lib.table import register\nregister('gather', 14)\n",
    "lib/kernels.py": "def jit(f):\n    return lambda: 15\n@jit\ndef softmax():\n    return 15\n",
    "lib/hidden.py": "VALUE = 16\n",
    "lib/files.py": """
        import functools, pathlib
        def read(name):
            return pathlib.Path(name).read_text().strip()
        @functools.lru_cache(None)
        def vocabulary():
            return read("data/words.txt")
    """,
    "lib/names.py": """
        from time import time
        import os.path
        ALIASED = 20
        STARRED = 21
        LOOKED_UP = 22
        DERIVED = 23
        PRINTED = 24
        SKIPS = True
        TABLE = {}
        TABLE["a"] = 25
        class Base:
            width = 26
        def scaled(factor=27):
            return factor
        def now():
            return time() and os.sep
        def read():
            return ALIASED, STARRED, LOOKED_UP, DERIVED, PRINTED
    """,
    "lib/derived.py": "from lib.names import DERIVED, Base\nTWICE = 2 * DERIVED\nclass Wide(Base):\n    pass\n",
    "lib/fast.py": "SPEED = 28\n",
    "lib/optional.py": "try:\n    from lib import fast\nexcept ImportError:\n    fast = None\nHAS_FAST = bool(fast)\n",
    "lib/backends.py": """
        class Backend:
            known = {}
            def __init_subclass__(cls):
                cls.known[cls.name] = cls
    """,
    "lib/npu.py": "from lib.backends import Backend\nclass Npu(Backend):\n    name, rank = 'npu', 29\nALL = [Npu]\n",
    "lib/engine.py": """
        import json
        def build():
            return 30
        class Engine:
            def graph(self, compute=build):
                return vars(self).get("built") or vars(self).setdefault("built", compute())
        _ENGINE = Engine()
        def engine():
            return _ENGINE
        def probe():
            return 31
        class Platform:
            @classmethod
            def name(cls):
                if not hasattr(cls, "found"):
                    cls.found = probe()
                return cls.found
        def compiled():
            return 32
        def tuned():
            return 34
        def elsewhere():
            if not hasattr(json, "tuned"):
                json.tuned = tuned()
            return json.tuned
    """,
    "lib/late.py": """
        SEEN = []
        def first():
            return 33
        def once():
            SEEN[:] = SEEN or [first()]
            return SEEN[0]
    """,
    "lib/single.py": """
        import contextvars, os
        class Singleton(type):
            __made = {}
            def __call__(cls):
                return cls.__made.get(cls) or cls.__made.setdefault(cls, super().__call__())
        class Config(metaclass=Singleton):
            def __init__(self):
                self.depth = 35
        def lanes():
            return 36
        class Stream:
            _lanes = None
            def get(self, compute=lanes):
                self._lanes = self._lanes or compute()
                return self._lanes
        def tile():
            return 37
        _TILE = contextvars.ContextVar("t", default=None)
        def current():
            _TILE.set(_TILE.get() or tile())
            return _TILE.get()
        def chip():
            return "38"
        def soc():
            return os.environ.get("SOC") or os.environ.setdefault("SOC", chip())
        def rings():
            return 42
        __RINGS = []
        def private():
            __RINGS[:] = __RINGS or [rings()]
            return __RINGS[0]
        FLAGS = {"on": 39}
        def innocent():
            return "innocent"
    """,
    "lib/short.py": """
        def width():
            return 44
        _WIDTH = {}
        GETTERS = {"width": lambda: _WIDTH.get(0) or _WIDTH.setdefault(0, width())}
        def height():
            return 45
        tall = lambda known={}: known.get(0) or known.setdefault(0, height())
        def rank():
            return 50
        _RANKS = {}
        def ranks():
            return [*(_RANKS.get(key) or _RANKS.setdefault(key, rank()) for key in "a")]
        def depth():
            return 51
        _DEPTH = {}
        def make():
            return lambda: _DEPTH.get(0) or _DEPTH.setdefault(0, depth())
        deep = make()
    """,
    "lib/probe.py": "def a(): return 46\ndef b(): return 47\ndef c(): return 48\ndef d(): return 49\n",
    "lib/source.py": "".join(f"def v{n}(): return {n}\n" for n in range(60, 69)),
    "lib/leaks.py": """
        import contextlib
        DEFAULTS, _CASTS = {"bits": 32}, False
        def options(**given):
            found = dict(DEFAULTS)
            found.update(given)
            return found
        def bits():
            return DEFAULTS["bits"]
        @contextlib.contextmanager
        def autocast():
            global _CASTS
            _CASTS = True
            yield
            _CASTS = False  # again
        def casts():
            return _CASTS
        def doubled(rows):
            rows = rows * 2
            return rows
        def step():
            return 0.5
    """,
    "tests/test_leaks.py": """
        import types, pytest
        from lib import leaks
        pytestmark = pytest.mark.xdist_group("leaks")
        @pytest.fixture(scope="module")
        def dataset(): return {"rows": [1]}
        @pytest.fixture
        def batch(dataset): return dataset["rows"]
        @pytest.fixture(scope="module")
        def model(): return types.SimpleNamespace(weight=float("0"))
        def test_options(): assert leaks.options(bits=16) == {"bits": 16}
        def test_bits(): assert leaks.bits() == 32
        def test_autocast():
            with leaks.autocast(): pass
        def test_casts(): assert not leaks.casts()
        def test_doubled(batch): assert leaks.doubled(batch) == [1, 1]
        def test_dataset(dataset): assert dataset == {"rows": [1]}
        def test_fit(model):
            for _ in range(10): model.weight += leaks.step()
        def test_converged(model): assert model.weight == 5
    """,
    "lib/card.py": "CORES = 40\nclass Shape:\n    rows = 41\ndef describe():\n    return CORES, Shape\n",
    "lib/driver.py": "import os\ndef load():\n    os.environ['DRIVER'] = '43'\nLOADED = load()\n",
    "lib/load.py": "import importlib\ndef backend(name):\n    return importlib.import_module(f'lib.{name}')\n",
    "lib/mlu.py": "def only_there():\n    return 1\n",
    "data/shape.json": "[2, 3]",
    "data/words.txt": "npu",
    "csrc/gather.cc": "int gather();",
    "README.md": "Hello.",
    "tests/conftest.py": """
        import subprocess, sys, pytest
        @pytest.fixture(scope="session")
        def link():
            from lib.shared import close, connect
            yield connect()
            close()
        @pytest.fixture(scope="session")
        def late():
            from lib.shared import late
            return late()
        @pytest.fixture(scope="session")
        def kept_engine():
            from lib.engine import Engine
            return Engine()
        @pytest.fixture(scope="session")
        def server():
            code = "import sys, lib.rank\\nfor _ in sys.stdin: print(lib.rank.serve(), flush=True)"
            with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, text=True, bufsize=1) as process:
                yield lambda: process.stdin.write("\\n") and int(process.stdout.readline())
    """,
    "tests/test_a_server.py": "def test_server_1(server): assert server() == 12\n"
    "def test_server_2(server): assert server() == 12\n",
    "tests/test_plain.py": "from lib.plain import add\ndef test_add(): assert add(1, 2) == 3\ndef test_idle(): pass\n",
    "tests/test_import.py": "from lib.config import BLOCK\ndef test_block(): assert BLOCK == 128\n",
    "tests/test_limits.py": "from lib import limits\ndef test_most(): assert limits.MOST == 8\n"
    "def test_memory(): assert limits.Card.memory == 64\n",
    "tests/test_cached.py": """
        from lib import slow
        def test_cache_1(): assert slow.model() == 3
        def test_cache_2(): assert slow.model() == 3
        def test_memo_1(): assert slow.remembered() == 5
        def test_memo_2(): assert slow.remembered() == 5
        def test_disk_1(tmp_path): assert slow.on_disk(tmp_path.parent / "tuned") == "7"
        def test_disk_2(tmp_path): assert slow.on_disk(tmp_path.parent / "tuned") == "7"
        def test_lazy_1(): assert slow.LAZY.get() == 6
        def test_lazy_2(): assert slow.LAZY.get() == 6
    """,
    "tests/test_fixtures.py": """
        def test_link_1(link): assert link == "up"
        def test_link_2(link): assert link == "up"
        def test_late_1(request): assert request.getfixturevalue("late") == "late"
        def test_late_2(request): assert request.getfixturevalue("late") == "late"
    """,
    "tests/test_children.py": """
        import os, subprocess, sys
        def test_rank():
            code = "import os, lib.rank; os._exit(lib.rank.reduce())"
            assert subprocess.call([sys.executable, "-c", code]) == 10
        def test_fork():
            from lib.rank import forked
            if not (pid := os.fork()):
                os._exit(forked())
            assert os.waitpid(pid, 0)[1] >> 8 == 11
        def test_unwatched():
            assert subprocess.call([sys.executable, "-E", "-c", "import lib.hidden; exit(lib.hidden.VALUE)"]) == 16
    """,
    "tests/test_alias.py": "from lib.names import ALIASED as OTHER\ndef test_aliased(): assert OTHER == 20\n",
    "tests/test_starred.py": "from lib.names import *\ndef test_starred(): assert STARRED == 21\n",
    "tests/test_skips.py": """
        import lib.names, pytest
        @pytest.mark.skipif(lib.names.SKIPS, reason='')
        def test_no(): 1 / 0
    """,
    "tests/test_members.py": """
        import subprocess, sys
        from lib import derived, names, optional
        def test_looked_up(): assert getattr(names, "LOOKED" + "_UP") == 22
        def test_derived(): assert derived.TWICE == 46
        def test_entry(): assert names.TABLE["a"] == 25
        def test_inherited(): assert derived.Wide.width == 26
        def test_default(): assert names.scaled() == 27
        def test_now(): assert names.now()
        def test_optional(): assert optional.HAS_FAST
        def test_printed():
            assert subprocess.call([sys.executable, "-c", "import lib.names as n; exit(n.PRINTED)"]) == 24
    """,
    "tests/test_npu.py": "import lib.npu\n",
    "tests/test_backends.py": """
        from lib.backends import Backend
        def test_rank_of(): assert Backend.known['npu'].rank == 29
    """,
    "tests/test_engine.py": """
        import pytest
        from lib.engine import Platform, compiled, elsewhere, engine
        twice = pytest.mark.parametrize("n", [1, 2])
        @twice
        def test_engine(n): assert engine().graph() == 30
        @twice
        def test_platform(n): assert Platform.name() == 31
        @twice
        def test_kept(kept_engine, n): assert kept_engine.graph(compiled) == 32
        @twice
        def test_elsewhere(n): assert elsewhere() == 34
        @twice
        def test_once(n):
            from lib.late import once
            assert once() == 33
    """,
    "tests/test_single.py": """
        import pytest
        from lib.single import FLAGS, Config, Stream, current, innocent, private, soc
        twice = pytest.mark.parametrize("n", [1, 2])
        @twice
        def test_config(n): assert Config().depth == 35
        @twice
        @pytest.mark.parametrize("stream", [Stream()], ids=["s"])
        def test_stream(stream, n): assert stream.get() == 36
        @twice
        def test_tile(n): assert current() == 37
        @twice
        def test_soc(n): assert soc() == "38"
        @twice
        def test_private(n): assert private() == 42
        def test_innocent(): innocent()
        def test_flags(): assert FLAGS["on"]
    """,
    "tests/test_lambdas.py": """
        import pytest
        from lib.short import GETTERS, ranks, tall
        twice = pytest.mark.parametrize("n", [1, 2])
        @twice
        def test_width(n): assert GETTERS["width"]() == 44
        @twice
        def test_height(n): assert tall() == 45
        @twice
        def test_ranks(n): assert ranks() == [50]
    """,
    "tests/test_made.py": "from lib.short import deep\ndef test_made_1(): assert deep() == 51\n",
    "tests/test_made_too.py": "from lib.short import deep\ndef test_made_2(): assert deep() == 51\n",
    "tests/test_handed_on.py": """
        import ctypes, json, subprocess, sys, pytest
        from lib import source
        pytestmark = pytest.mark.xdist_group("in order")
        FIRST, SECOND, KEY = [], [], pytest.StashKey()
        def test_set(cache): cache.set("v", source.v60())
        def test_get(cache): assert cache.get("v", 0) == 60
        def test_text_key_1(pytestconfig): pytestconfig.stash["k"] = source.v61()
        def test_text_key_2(pytestconfig): assert pytestconfig.stash["k"] == 61
        def test_module_stash_1(request): request.node.parent.stash[KEY] = source.v62()
        def test_module_stash_2(request): assert request.node.parent.stash[KEY] == 62
        def test_package_1(): pytest.handed = source.v63()
        def test_package_2(): assert pytest.handed == 63
        def test_by_text_1(request): setattr(request.node.parent, "lane", source.v64())
        def test_by_text_2(request): assert getattr(request.node.parent, "lane") == 64
        def test_save(tmp_path):  # natively, as torch does
            file = ctypes.CDLL(None).creat(bytes(tmp_path.parent / "saved"), 0o600)
            ctypes.CDLL(None).dprintf(file, b"%d", source.v65())
        def test_load(tmp_path):
            code = f"exit(int(open({str(tmp_path.parent / 'saved')!r}).read()))"
            assert subprocess.call([sys.executable, "-c", code]) == 65
        def test_train(): FIRST.append(source.v66())
        def test_export(tmp_path): (tmp_path.parent / "exported").write_text(json.dumps(FIRST))
        def test_import(tmp_path): SECOND.extend(json.loads((tmp_path.parent / "exported").read_text()))
        def test_evaluate(): assert SECOND == [66]
        def test_make_files(tmp_path):
            (tmp_path.parent / "shards").mkdir()
            (tmp_path.parent / "shards" / str(source.v67())).touch()
        def test_list_files(tmp_path): assert [each.name for each in (tmp_path.parent / "shards").iterdir()] == ["67"]
        @pytest.fixture(scope="module")
        def early(): return source.v68()
        @pytest.fixture(scope="module")
        def later(early): json.early = [early]
        def test_fixtures_1(later): pass
        def test_fixtures_2(): assert json.early == [68]
    """,
    "tests/test_on_config.py": """
        import pytest
        from lib import probe
        pytestmark = pytest.mark.xdist_group("on config")
        KEY, twice = pytest.StashKey(), pytest.mark.parametrize("n", [1, 2])
        def test_stash_1(pytestconfig): pytestconfig.stash[KEY] = probe.a()
        def test_stash_2(pytestconfig): assert pytestconfig.stash[KEY] == 46
        def test_attribute_1(pytestconfig): pytestconfig.lanes = probe.b()
        def test_attribute_2(pytestconfig): assert pytestconfig.lanes == 47
        @twice
        def test_session(request, n):
            request.session.depth = getattr(request.session, "depth", 0) or probe.c()
            assert request.session.depth == 48
        @twice
        def test_cache(cache, n):
            cache.set("rows", n > 1 and cache.get("rows", 0) or probe.d())
            assert cache.get("rows", 0) == 49
    """,
    "tests/test_card.py": "import lib.card, lib.driver\n",
    "tests/test_loaded.py": """
        import os, pickle, pydoc
        from importlib.metadata import EntryPoint
        from lib.load import backend
        def test_by_name(): assert backend("card").CORES == 40
        def test_located(name="card"): assert pydoc.locate(f"lib.{name}").CORES == 40
        def test_entry_point(name="card"): assert EntryPoint("a", f"lib.{name}:CORES", "b").load() == 40
        def test_driver(): assert os.environ["DRIVER"] == "43"
        def test_pickled(): assert pickle.loads(b"clib.card\\nShape\\n(tR.").rows == 41
    """,
    "tests/test_threads.py": """
        import _thread, time
        from lib.threads import backward
        def test_thread():
            _thread.start_new_thread(backward, (box := [],))
            while not box: time.sleep(0.01)
            assert box == [13]
    """,
    "tests/test_ops.py": "import lib.ops\ndef test_gather(): pass\n",
    "tests/test_table.py": "from lib.table import OPS\ndef test_table(): assert OPS['gather'] == 14\n",
    "tests/test_kernels.py": "from lib.kernels import softmax\ndef test_softmax(): assert softmax() == 15\n",
    "tests/test_data.py": """
        from lib import files
        def test_shape(): assert files.read("data/shape.json") == "[2, 3]"
        def test_words_1(): assert files.vocabulary() == "npu"
        def test_words_2(): assert files.vocabulary() == "npu"
    """,
}

# By name: a file, a text in it, its replacement, and the tests that this breaks.
BREAKING = {
    "a function": ("lib/plain.py", "a + b", "a - b", {"test_add"}),
    "a function that runs on import": ("lib/sizes.py", "128", "64", {"test_block"}),
    "a constant": ("lib/limits.py", "MOST = 8", "MOST = 9", {"test_most"}),
    "a class's attribute": ("lib/limits.py", "64", "32", {"test_memory"}),
    "a cached function": ("lib/slow.py", "return 3", "return 0", {"test_cache_1", "test_cache_2"}),
    "a result in a global": ("lib/slow.py", "return 5", "return 0", {"test_memo_1", "test_memo_2"}),
    "a result in an object": ("lib/slow.py", "return 6", "return 0", {"test_lazy_1", "test_lazy_2"}),
    "a result in a file": ("lib/slow.py", 'return "7"', 'return ""', {"test_disk_1", "test_disk_2"}),
    "a shared fixture": ("lib/shared.py", "'up'", "'down'", {"test_link_1", "test_link_2"}),
    "a fixture by request": ("lib/shared.py", "'late'", "''", {"test_late_1", "test_late_2"}),
    "a rank": ("lib/rank.py", "10", "0", {"test_rank"}),
    "a fork": ("lib/rank.py", "11", "0", {"test_fork"}),
    "a shared server": ("lib/rank.py", "12", "0", {"test_server_1", "test_server_2"}),
    "a child that cannot be watched": ("lib/hidden.py", "16", "0", {"test_unwatched"}),
    "a thread without threading": ("lib/threads.py", "13", "0", {"test_thread"}),
    "a registry": ("lib/ops.py", "14", "0", {"test_table"}),
    "a data file": ("data/shape.json", "3", "4", {"test_shape"}),
    "a cached data file": ("data/words.txt", "npu", "mlu", {"test_words_1", "test_words_2"}),
    "a constant under another name": ("lib/names.py", "20", "0", {"test_aliased"}),
    "a constant by a star": ("lib/names.py", "21", "0", {"test_starred"}),
    "a constant that is looked up": ("lib/names.py", "22", "0", {"test_looked_up"}),
    "a constant in another": ("lib/names.py", "23", "0", {"test_derived"}),
    "a constant in a child": ("lib/names.py", "24", "0", {"test_printed"}),
    "a constant in a mark": ("lib/names.py", "True", "False", {"test_no"}),
    "an entry": ("lib/names.py", "25", "0", {"test_entry"}),
    "a base class": ("lib/names.py", "26", "0", {"test_inherited"}),
    "a default": ("lib/names.py", "27", "0", {"test_default"}),
    "an import that hides a name": ("lib/names.py", "os.path", "os.path, time", {"test_now"}),
    "an import that goes": ("lib/names.py", "import os.path", "", {"test_now"}),
    "an optional module": ("lib/fast.py", "28", "28; from time import no_such; SPEED = no_such", {"test_optional"}),
    "a class that registers itself": ("lib/npu.py", "29", "0", {"test_rank_of"}),
    "a result in an unnamed object": ("lib/engine.py", "30", "0", {"test_engine[1]", "test_engine[2]"}),
    "a result in a class": ("lib/engine.py", "31", "0", {"test_platform[1]", "test_platform[2]"}),
    "a result in a fixture": ("lib/engine.py", "32", "0", {"test_kept[1]", "test_kept[2]"}),
    "a result in a late module": ("lib/late.py", "33", "0", {"test_once[1]", "test_once[2]"}),
    "a result in another package": ("lib/engine.py", "34", "0", {"test_elsewhere[1]", "test_elsewhere[2]"}),
    "a result in a metaclass": ("lib/single.py", "35", "0", {"test_config[1]", "test_config[2]"}),
    "a result in a parameter": ("lib/single.py", "36", "0", {"test_stream[s-1]", "test_stream[s-2]"}),
    "a result in a context": ("lib/single.py", "37", "0", {"test_tile[1]", "test_tile[2]"}),
    "a result in a variable": ("lib/single.py", "38", "0", {"test_soc[1]", "test_soc[2]"}),
    "a new write to a global": ("lib/single.py", 'return "innocent"', "FLAGS.clear()", {"test_flags"}),
    "a module by a computed name": ("lib/card.py", "40", "0", {"test_by_name", "test_located", "test_entry_point"}),
    "a result in a private global": ("lib/single.py", "42", "0", {"test_private[1]", "test_private[2]"}),
    "a result behind a lambda": ("lib/short.py", "44", "0", {"test_width[1]", "test_width[2]"}),
    "a result in a lambda": ("lib/short.py", "45", "0", {"test_height[1]", "test_height[2]"}),
    "a result behind a generator": ("lib/short.py", "50", "0", {"test_ranks[1]", "test_ranks[2]"}),
    "a result in a stash": ("lib/probe.py", "46", "0", {"test_stash_2"}),
    "a result on the config": ("lib/probe.py", "47", "0", {"test_attribute_2"}),
    "a result on the session": ("lib/probe.py", "48", "0", {"test_session[1]", "test_session[2]"}),
    "a result in pytest's cache": ("lib/probe.py", "49", "0", {"test_cache[1]", "test_cache[2]"}),
    "a result behind a returned lambda": ("lib/short.py", "51", "0", {"test_made_1", "test_made_2"}),
    "a value in pytest's cache": ("lib/source.py", "n 60", "n 0", {"test_get"}),
    "a value under a text key": ("lib/source.py", "n 61", "n 0", {"test_text_key_2"}),
    "a value in a module's stash": ("lib/source.py", "n 62", "n 0", {"test_module_stash_2"}),
    "a value in another package": ("lib/source.py", "n 63", "n 0", {"test_package_2"}),
    "a value that a text names": ("lib/source.py", "n 64", "n 0", {"test_by_text_2"}),
    "a value in a native file": ("lib/source.py", "n 65", "n 0", {"test_load"}),
    "a value that passes through two tests": ("lib/source.py", "n 66", "n 0", {"test_evaluate"}),
    "a value in a folder": ("lib/source.py", "n 67", "n 0", {"test_list_files"}),
    "a value that passes through two fixtures": ("lib/source.py", "n 68", "n 0", {"test_fixtures_2"}),
    "a copy that goes": ("lib/leaks.py", "dict(DEFAULTS)", "DEFAULTS", {"test_bits"}),
    "a global that is not put back": ("lib/leaks.py", "_CASTS = False  # again", "", {"test_casts"}),
    "an argument that is changed in place": ("lib/leaks.py", "rows = rows * 2", "rows *= 2", {"test_dataset"}),
    "a number in a fixture": ("lib/leaks.py", "0.5", "0.25", {"test_converged"}),
    "a variable from an import": ("lib/driver.py", "43", "0", {"test_driver"}),
    "a pickled class": ("lib/card.py", "41", "0", {"test_pickled"}),
    "a test": ("tests/test_plain.py", "== 3", "== 4", {"test_add"}),
}


def write_project(project, **keys):
    for name, text in FILES.items():
        project.write(name, text)
    suite = {"kind": "pytest", "paths": ["tests"], "tests_for": "auto", **keys}
    project.workflow({"unit": suite}, {"devices": 1})
    return project.commit()
