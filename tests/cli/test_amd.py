"""AMD's targets from the command line: the operators that are not contractions, custom kernels, and the four forms."""

import os

import pytest
from test_kernel import KERNELS, RELAY, SOFTMAX, TEST_KERNELS, TURNS, attention, gemm

IS_FULL = os.environ.get("TILEWAVE_TEST_FULL")
TABLES = ["gemm", "conv", "attention", "norm", "pool", "ssd", "memory"]
UNTABLED = [
    "gemm --m 8192 --n 8192 --k 4096 --dtype bf16 --epilogue 'gelu(acc + bias) + residual'",
    "attention_backward --batch 4 --heads 16 --q-length 2048 --head-dim 128 --mask causal",
    "attention_backward --batch 4 --heads 16 --q-length 2048 --head-dim 256",
    "ssd_backward --batch 4 --length 2048 --heads 32 --head-dim 64 --state 128",
    "linear --m 16 --n 4096 --k 14336 --format i4 --group-size 128",
    "linear --m 8192 --n 28672 --k 4096 --group-rows 1024x8 --gated --gathered --tokens 4096",
]
OTHERS = [
    "reduce --op sum --shape 70x1000 --axes 1",
    "reduce --op max --shape 3000x40 --axes 0",
    "permute --shape 3x40x9x11 --axes 0x2x3x1",
    "conv --n 2 --c 40 --k 40 --groups 40 --size 9x11 --filter 3x3 --pad 1 --dtype f16 --epilogue 'gelu(acc + bias)'",
    "ssd --batch 1 --length 150 --heads 2 --head-dim 64 --groups 1 --state 128 --dtype bf16",
]


@pytest.fixture
def amd_compiler(tilewave):
    outcome = tilewave("permute --shape 8x8 --axes 1x0 --arch gfx942")
    if outcome.status == 2 and "no compiler" in outcome.err:
        pytest.skip("neither hipRTC nor clang-22 is installed")


@pytest.mark.parametrize("line", OTHERS)
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_other_operators_are_right(tilewave, arch, line):
    tilewave.verify(line, device=f"sim:{arch}")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201", "gfx803"])
def test_other_operators_compile_cleanly(tilewave, amd_compiler, arch):
    for line in OTHERS:
        outcome = tilewave(f"{line} --arch {arch} --strict")
        assert outcome.status == 0, outcome.out + outcome.err


@pytest.mark.parametrize("clang", ["clang-22", ""][: 2 if IS_FULL else 1], ids=lambda name: name or "hipRTC")
@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1201"] if IS_FULL else ["gfx942"])
def test_no_default_choice_spills(tilewave, amd_compiler, workloads, arch, clang):
    """A large tile's GELU, and in full the benchmark's tables and what they lack."""
    tables = [workloads / f"{name}.csv" for name in TABLES if IS_FULL]
    lines = "".join(f"tilewave {line}\n" for line in (UNTABLED if IS_FULL else UNTABLED[:1]))
    for table in ["-", *tables]:
        line = f"compile {table} --arch {arch} --strict --json"
        outcome = tilewave(line, lines if table == "-" else "", TILEWAVE_AMD_CLANG=clang, TILEWAVE_CACHE="cache")
        assert {result["verdict"] for result in outcome.results} - {"refused"} == {"compiled"}, outcome.err


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(
    ("kernel", "flags"),
    [("gemm", gemm(128, 32)), ("softmax", SOFTMAX), ("attention", attention(64))],
    ids=lambda value: value[:9],
)
def test_examples_compile_cleanly(tilewave, amd_compiler, arch, kernel, flags):
    outcome = tilewave(f"compile {KERNELS / kernel}.c --arch {arch} {flags} --strict")
    assert (outcome.status, outcome.err) == (0, "")


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(("kernel", "flags"), [("relay", RELAY), ("turns", TURNS)], ids=["relay", "turns"])
def test_longer_routes_and_turns_compile_cleanly(tilewave, amd_compiler, kernel, flags, arch):
    outcome = tilewave(f"compile {TEST_KERNELS / kernel}.c --arch {arch} {flags} --strict")
    assert (outcome.status, outcome.err) == (0, "")


@pytest.mark.parametrize(
    ("arch", "flags"),
    [
        ("gfx942", "--layout nt --instance 256x128_4to4"),
        ("gfx942", "--layout tn --instance 128x128_4to4_form4_direct"),
        ("gfx950", "--layout nt --instance 128x128_4to4_form4_direct"),
        ("gfx950", "--layout tn --instance 256x128_4to4"),
    ],
)
def test_form_4_has_no_bank_conflict(tilewave, arch, flags):
    """Of either width of line, turned or not, in the groups of lanes that each LDS serves together."""
    outcome = tilewave(f"gemm --m 64 --n 64 --k 400 {flags} --device sim:{arch} --time-ms 0", TILEWAVE_SIM_BANKS="1")
    assert outcome.status == 0, outcome.out + outcome.err
    assert outcome.err.startswith("wavelet: 0 bank conflicts")


@pytest.mark.parametrize(("form", "run"), [("", 1), ("_agpr", 1), ("_swapped", 4), ("_permuted", 8)])
@pytest.mark.parametrize("atom", ["mfma_32x32x8_f16", "mfma_32x32x16_bf16"])
def test_layout_draws_each_form(tilewave, atom, form, run):
    first_row = tilewave(f"layout {atom}{form}").out.splitlines()[3].split()[1:]
    assert first_row[:run] == [f"0:{element}" for element in range(run)]
    assert not first_row[run].startswith("0:")
