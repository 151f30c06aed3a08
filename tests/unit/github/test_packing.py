import json
import os
import re
import shutil

import pytest

from accelci.github.packing import MANIFEST, pack, unpack

NAMES = ['a"b', "x:y/z", "<>", "p|q", "*?", "line\nbreak\r", "back\\slash", os.fsdecode(b"\xff"), "通信 ok.txt"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode)
        for path in files
    }


def test_names_modes_and_links_survive_an_upload(tmp_path):
    run, cell = tmp_path / "run", tmp_path / "run/artifacts/cell"
    for number, name in enumerate([*NAMES, "tool"]):
        (cell / name).parent.mkdir(parents=True, exist_ok=True)
        (cell / name).write_text(str(number))
    for name in ("tool", "p|q"):
        (cell / name).chmod(0o755)
    (cell / "x:y/up").symlink_to("..")
    (cell / "dangling").symlink_to("absent")
    before = contents(run)
    pack(run)
    packed = contents(run)
    assert not re.search(r'[":<>|*?\r\n\\]', "".join(packed).encode().decode())
    assert "artifacts/cell/通信 ok.txt" in packed
    shutil.copytree(run, tmp_path / "download", copy_function=shutil.copyfile)
    for folder in (run, tmp_path / "download"):
        unpack(folder)
        assert contents(folder) == before


@pytest.mark.parametrize(
    "manifest",
    [
        {"renamed": ["artifacts/cell/../../../outside"]},
        {"renamed": ["events.jsonl"]},
        {"modes": {"/etc/a/b": 0o755}},
        {"links": {"artifacts/cell/link": "../other"}},
        {"links": {"artifacts/cell/link": "/etc"}},
        {"links": {"artifacts/cell/here": ".", "artifacts/cell/here/link": ".."}},
        {"links": []},
    ],
)
def test_a_manifest_reaches_nothing_outside_a_cells_folder(tmp_path, manifest):
    (tmp_path / "run/packed").mkdir(parents=True)
    (tmp_path / "run/packed/0").touch()
    (tmp_path / "run" / MANIFEST).write_text(json.dumps({"renamed": [], "modes": {}, "links": {}} | manifest))
    with pytest.raises(ValueError, match=r"not a file of a cell|leads out|AttributeError"):
        unpack(tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert not list(tmp_path.rglob("link"))
