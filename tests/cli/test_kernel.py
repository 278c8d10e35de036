"""`tilewave compile FILE.c` and `tilewave layout`."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

KERNELS = Path(__file__).parents[2] / "examples/kernels"
TEST_KERNELS = Path(__file__).parents[1] / "python/kernels"
CREWS = "--crew LOAD,waves=4 --crew MATH,waves="
SOFTMAX = (
    "--input X=f16:150x200 --input W=f16:100x200 --output PROBABILITIES=f32:150x100 --output LOG_SUM=f32:150 "
    f"--constant CLASSES=100 --argument features=200 {CREWS}4 --ring 'RING,route=LOAD MATH' "
    "--tile X,ring=RING,rows=64,columns=64 --tile W,ring=RING,rows=128,columns=64 --tile PROBABILITIES,sums=LOGITS "
    "--sums LOGITS,crew=MATH,rows=64,columns=128,joins_rows --product SCORE,sums=LOGITS,a=X,b=W"
)


def gemm(columns, depth):
    return (
        "--input A=bf16:4096x4096 --input B=bf16:4096x4096 --output OUT=bf16:4096x4096 --scalar alpha "
        f"{CREWS}8 --ring 'RING,route=LOAD MATH,in_lockstep' --sums SUMS,crew=MATH,rows=128,columns={columns} "
        f"--tile A,ring=RING,rows=128,columns={depth} --tile B,ring=RING,rows={columns},columns={depth} "
        "--tile OUT,sums=SUMS --product PRODUCT,sums=SUMS,a=A,b=B --schedule OUT,product=PRODUCT"
    )


def attention(side):
    streams = {"Q": "QUERIES", "K": "KEYS", "V": "VALUES"}
    return " ".join(
        f"--input {tile}=bf16:2x8x8192x128 --ring '{ring},route=LOAD MATH,stages={int(tile == 'Q')}' "
        f"--tile {tile},ring={ring},rows={side},columns=128"
        for tile, ring in streams.items()
    ) + (
        f" --output OUT=bf16:2x8x8192x128 --tile OUT,sums=O --constant CAUSAL=0 --argument tokens=8192 --scalar scale "
        f"{CREWS}{side // 16} --sums S,crew=MATH,rows={side},columns={side},joins_rows "
        f"--sums O,crew=MATH,rows={side},columns=128 --product SCORE,sums=S,a=Q,b=K --product MIX,sums=O,a=S,b=V^T"
    )


@pytest.mark.parametrize(
    ("kernel", "flags", "threads"),
    [
        ("gemm", f"--arch sm90 {gemm(256, 64)}", 384),
        ("gemm", f"--arch sm86 {gemm(128, 64)}", 384),
        ("softmax", f"--arch sm90 {SOFTMAX}", 256),
        ("softmax", f"--arch sm80 {SOFTMAX}", 256),
        ("attention", f"--arch sm90 {attention(128)}", 384),
        ("attention", f"--arch sm80 {attention(64)}", 256),
    ],
    ids=lambda value: str(value)[:12],
)
def test_examples_compile_cleanly(tilewave, compiler, kernel, flags, threads):
    outcome = tilewave(f"compile {KERNELS / kernel}.c {flags} --strict")
    assert (outcome.status, outcome.err) == (0, "")
    figures = rf"{kernel} for sm\d+: {threads} threads, \d+ registers, \d+ shared bytes, 0 spilled bytes, 0 stack bytes"
    assert re.fullmatch(figures, outcome.out.strip())


RELAY = (
    "--input X=f16:4096x64 --input W=i8:64x64 --input SCALE=f32:64x64 --output Y=f16:4096x64 --argument rows=4096 "
    f"--argument end=4000 {CREWS}4 --crew STORE,waves=1 --ring 'RING,route=LOAD MATH STORE,stages=2' "
    "--tile X,ring=RING,rows=64,columns=64 --tile SCALE,ring=RING,rows=1,columns=64 "
    "--tile Y,ring=RING,rows=64,columns=64,reuses=X,is_sent,is_clipped --tile W,rows=64,columns=64,dtype=f16 "
    "--sums SUMS,crew=MATH,rows=64,columns=64 --product PRODUCT,sums=SUMS,a=X,b=W"
)
TURNS = (
    "--input A=f16:2x3x4x128x512 --input B=f16:2x3x4x64x512 --output OUT=f32:2x3x4x128x64 --argument depth=512 "
    f"{CREWS}4,copies=2,takes_turns --ring 'RING,route=LOAD MATH,stages=2' --tile OUT,sums=SUMS "
    "--tile A,ring=RING,rows=64,columns=32,count=2 --tile B,ring=RING,rows=64,columns=32 "
    "--sums SUMS,crew=MATH,rows=64,columns=64 --product PRODUCT,sums=SUMS,a=A,b=B"
)


@pytest.mark.parametrize("arch", ["sm90", "sm80"])
@pytest.mark.parametrize(("kernel", "flags"), [("relay", RELAY), ("turns", TURNS)], ids=["relay", "turns"])
def test_longer_routes_and_turns_compile_cleanly(tilewave, compiler, kernel, flags, arch):
    outcome = tilewave(f"compile {TEST_KERNELS / kernel}.c --arch {arch} {flags} --strict")
    assert (outcome.status, outcome.err) == (0, "")


def test_a_stack_frame_is_reported(tilewave, compiler):
    (tilewave.folder / "stack.c").write_text(
        '#include "tile/api.h"\n'
        "TW_KERNEL(stack) {\n"
        "    float table[500];\n"
        "    for (tw_index i = 0; i < 500; i++) table[i] = tw_read(args, X, &i);\n"
        "    tw_index at = tw_thread();\n"
        "    tw_write(args, X, &at, table[(at + args->shift) % 500]);\n"
        "}\n"
    )
    line = "compile stack.c --arch sm90 --output X=f32:500 --argument shift=-1"
    assert "2000 stack bytes" in tilewave(line).out
    assert (tilewave(line).status, tilewave(f"{line} --strict").status) == (0, 1)


def test_an_error_names_the_line(tilewave, compiler):
    (tilewave.folder / "wrong.c").write_text('#include "tile/api.h"\nTW_KERNEL(wrong) {\n    missing();\n}\n')
    outcome = tilewave("compile wrong.c --arch sm90")
    assert outcome.status != 0
    assert "wrong.c(3)" in outcome.err


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ("compile absent.c --arch sm90", "absent.c: No such file"),
        ("compile k.c", "needs --arch"),
        ("compile k.c --arch sm90 --input A", "a part is missing"),
        ("compile k.c --arch sm90 --input A=f17:4", "f17"),
        ("compile k.c --arch sm90 --product P,depth=64", "no member 'depth'"),
        ("compile k.c --arch sm90 --constant N=x", "NAME=INTEGER"),
        ("compile k.c --arch sm90 --waves", "needs a value"),
        ("layout nothing", "no matrix atom"),
        ("layout --svg", "name an atom"),
        ("layout wgmma_64x8x16_f16 --operand b", "from shared memory"),
        ("layout wgmma_64x8x16_f16 --teams 2", "ROWSxCOLUMNS"),
        ("layout wgmma_64x256x16_f16 --teams 32x32", "too large"),
    ],
)
def test_refusals(tilewave, line, mention):
    outcome = tilewave(line)
    assert outcome.status == 2
    assert mention in outcome.err


def cells(text):
    return [line.split()[1:] for line in text.splitlines()[3:]]


def test_text_follows_the_instruction(tilewave):
    expected = [
        [
            f"{row // 16 * 32 + row % 8 * 4 + column % 8 // 2}:{column // 8 * 4 + row // 8 % 2 * 2 + column % 2}"
            for column in range(16)
        ]
        for row in range(128)
    ]
    assert cells(tilewave("layout wgmma_64x16x16_bf16 --teams 2x1").out) == expected


def test_every_atom_is_drawn_alike_as_text_and_svg(tilewave):
    names = [line.split()[0] for line in tilewave("layout").out.splitlines()]
    assert "wgmma_64x256x16_bf16" in names
    for name in names:
        for operand in "d" if name.startswith(("wgmma", "tcgen05")) else "abd":
            labels = [label for row in cells(tilewave(f"layout {name} --operand {operand}").out) for label in row]
            picture = ElementTree.fromstring(tilewave(f"layout {name} --operand {operand} --svg").out)
            assert len(set(labels)) == len(labels) > 0
            assert [text.text for text in picture if re.fullmatch(r"\d+\+?:\d+", text.text or "")] == labels
