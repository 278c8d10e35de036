"""Tilewave's own kernels are written in the API that users get, and docs/tile-api.md has all that they use of it."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NAME = r"\b(?:tw|TW)_\w+"


def code_of(paths):
    return {str(path.relative_to(ROOT)): re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.S) for path in paths}


API = code_of(path for folder in ("tile", "arch") for path in (ROOT / "kernels" / folder).glob("*.h"))
ALL = code_of(path for folder in ("kernels", "examples/kernels") for path in (ROOT / folder).rglob("*.[ch]"))
KERNELS = {name: code for name, code in ALL.items() if name not in API}
DOCUMENTED = set(re.findall(NAME, (ROOT / "docs/tile-api.md").read_text()))


def test_every_name_that_a_kernel_uses_is_documented():
    missing = {
        name: file
        for file, code in KERNELS.items()
        for name in set(re.findall(NAME, code)) - DOCUMENTED - set(re.findall(r"#define (\w+)", code))
    }
    assert len(KERNELS) > 20
    assert not missing


def test_every_documented_name_exists():
    host = code_of([*(ROOT / "include/tilewave").glob("*.h"), *(ROOT / "src/jit").glob("*.c")])
    assert not DOCUMENTED - set(re.findall(NAME, "".join((API | host).values()).replace("\\n", " ")))


def test_kernels_include_no_other_header_of_the_api():
    included = {
        (file, it) for file, code in KERNELS.items() for it in re.findall(r'#include "((?:tile|arch)/.*)"', code)
    }
    assert {it for it in included if it[1] != "tile/api.h"} == set()
