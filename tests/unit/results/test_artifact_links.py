import os
import random
from pathlib import Path

from accelci.results.artifact_links import write_link

SEED = 18


def test_no_chain_of_links_leads_out_of_the_folder(tmp_path):
    chance, written = random.Random(SEED), 0

    def path(*parts):
        return "/".join(chance.choices(parts, k=chance.randint(1, 3)))

    for number in range(150):
        (top := tmp_path / str(number)).mkdir()
        for _ in range(8):
            target = chance.choice(["", "", "", "/"]) + path("a", "b", "..", "..", ".")
            written += write_link(top, path("a", "b", "a", "b", ".."), target, 0)
        for at, folders, names in os.walk(top):
            assert all(Path(os.path.realpath(Path(at, name))).is_relative_to(top) for name in folders + names)
    assert len(os.listdir(tmp_path)) == 150
    assert written > 150
