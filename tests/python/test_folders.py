"""The library's folders are layers: each includes only those below it."""

import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"
LAYERS = ["core", "view", "epilogue", "cpu", "jit", "builder", "sim", "device", "plan", "schema", "ops", "api"]


def test_no_folder_includes_one_above_it():
    upward = [
        f"{path.relative_to(SOURCE)} includes {folder}/"
        for path in SOURCE.rglob("*.[ch]")
        for folder in re.findall(r'#include "(\w+)/', path.read_text())
        if LAYERS.index(folder) > LAYERS.index(path.relative_to(SOURCE).parts[0])
    ]
    assert not upward
