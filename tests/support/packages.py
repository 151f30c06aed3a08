"""Python packages that can be built and installed with no index."""

import io
import zipfile

# A build backend that needs nothing installed. It packs `mine.py`, or for an editable install points at it.
BACKEND = """
import os, zipfile

def pack(folder, name, text):
    with zipfile.ZipFile(os.path.join(folder, "mine-1-py3-none-any.whl"), "w") as wheel:
        wheel.writestr(name, text)
        wheel.writestr("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1\\n")
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("mine-1.dist-info/RECORD", "")
    return "mine-1-py3-none-any.whl"

def build_wheel(folder, *_, **__):
    return pack(folder, "mine.py", open("src/mine.py").read())

def build_editable(folder, *_, **__):
    return pack(folder, "mine.pth", os.path.abspath("src"))
"""


def wheel(name, version):
    packed, info = io.BytesIO(), f"{name}-{version}.dist-info"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version}\n")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return packed.getvalue()
