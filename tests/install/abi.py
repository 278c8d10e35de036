"""Holds the library and its headers to abi.txt: abi.py LIBRARY [--record]

Every line of the record must still be true. What is new is listed, and --record adds it; do that before a release.
The record is for 64-bit Linux. tilewave/kernel.h has a version of its own, so it is left out.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
RECORD = Path(__file__).with_name("abi.txt")
HEADERS = sorted(INCLUDE.rglob("*.h"))
FROZEN = [header for header in HEADERS if header.name != "kernel.h"]


def run(*command, source=None):
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def includes(headers):
    return "".join(f"#include <{header.relative_to(INCLUDE)}>\n" for header in headers)


def declarations(headers):
    flags = ["-x", "c", "-fsyntax-only", "-Xclang", "-ast-dump=json", f"-I{INCLUDE}", "-"]
    nodes = json.loads(run("clang", *flags, source=includes(headers)))["inner"]
    return [node for node in nodes if node.get("name", "").startswith("tw_")]


def members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def type_of(node):
    return node["type"]["qualType"].replace("_Bool", "bool")


def is_exported(node):
    return node["kind"] == "FunctionDecl" and node.get("storageClass") != "static"


def questions():
    """Yields the start of each line, and the C expression whose value ends it, if any."""
    for node in declarations(FROZEN):
        name, fields = node["name"], members(node, "FieldDecl")
        if is_exported(node) or (node["kind"] == "TypedefDecl" and "(*)" in type_of(node)):
            yield f"{name} is {type_of(node)}", None
        for constant in members(node, "EnumConstantDecl"):
            yield f"{constant['name']} =", constant["name"]
        for field in fields:
            yield f"{name}.{field['name']} is {type_of(field)} at", f"offsetof({name}, {field['name']})"
        if fields and fields[0]["name"] != "struct_size":  # it cannot grow
            yield f"sizeof({name}) =", f"sizeof({name})"
    for header in FROZEN:
        for name in re.findall(r"^#define (TW_(?!VERSION)\w+) \d", header.read_text(), re.MULTILINE):
            yield f"{name} =", name


def describe():
    prints = [
        f'printf("{start} %lld\\n", (long long){value});' if value else f'puts("{start}");'
        for start, value in questions()
    ]
    source = includes(FROZEN) + "#include <stdio.h>\nint main(void) {\n" + "\n".join(prints) + "\n}\n"
    with tempfile.TemporaryDirectory() as folder:
        run("cc", "-x", "c", f"-I{INCLUDE}", "-o", f"{folder}/describe", "-", source=source)
        return run(f"{folder}/describe").splitlines()


def main(library, *flags):
    if not shutil.which("clang"):
        print("skipped: clang, which reads the headers, is not installed")
        return 77
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).splitlines()}
    declared = {node["name"] for node in declarations(HEADERS) if is_exported(node)}
    present, recorded = describe(), RECORD.read_text().splitlines()
    faults = [f"exported, but in no header: {name}" for name in sorted(exported - declared)]
    faults += [f"declared, but not exported: {name}" for name in sorted(declared - exported)]
    faults += [f"no longer true: {line}" for line in recorded if line not in present]
    added = [f"new: {line}" for line in present if line not in recorded]
    print(*faults, *added, f"{len(recorded)} facts recorded, {len(faults)} faults", sep="\n")
    if "--record" in flags and not faults:
        RECORD.write_text("\n".join(present) + "\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
