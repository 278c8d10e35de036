"""Every family of kernels, as hipRTC and clang compile it for AMD's GPUs, along every path of its disassembly."""

import os
import shutil

import pytest
from amd_listing import Listing
from test_kernel import KERNELS, SOFTMAX, gemm

GEMM = "gemm --m 1500 --n 1360 --k 2640"
SSD = "ssd --heads 2 --head-dim 64 --state 128"
FAMILIES = {
    "wavelet": f"{GEMM} --layout nt",
    "split": "gemm --m 64 --n 64 --k 26400 --layout tn --dtype bf16 --instance {split}",
    "convolution": "conv --n 32 --c 64 --k 128 --size 28x28 --filter 3x3 --pad 1 --epilogue 'gelu(acc + bias)'",
    "uniform": f"{GEMM} --layout nt --instance 128x128_uniform",
    "depthwise": "conv --n 2 --c 40 --k 40 --groups 40 --size 9x11 --filter 3x3 --pad 1",
    "ssd": f"{SSD} --sequences 9000,1x3",
    "reduce": "reduce --op max --shape 3000x40 --axes 0",
    "transpose": "permute --shape 3x40x9x11 --axes 0x2x3x1",
    "custom-gemm": f"compile {KERNELS}/gemm.c {gemm(128, 32)}",
    "custom-softmax": f"compile {KERNELS}/softmax.c {SOFTMAX}",
}
WAVES_OF_64 = ["gfx942", "gfx90a", "gfx908", "gfx950", "gfx803"]
ARCHES = (
    [*WAVES_OF_64, "gfx1201", "gfx1100", "gfx1030"] if os.environ.get("TILEWAVE_TEST_FULL") else ["gfx942", "gfx1201"]
)


@pytest.fixture(params=["clang", "hipRTC"])
def compile_for(request, tilewave):
    """Compiles a command line's kernels, and gives their listings."""
    if not shutil.which("llvm-objdump-22"):
        pytest.skip("llvm-objdump-22 is not installed")
    cache = tilewave.folder / "cache"

    def listings(line, arch):
        clang = "clang-22" if request.param == "clang" else ""
        outcome = tilewave(f"{line} --arch {arch}", TILEWAVE_CACHE=str(cache), TILEWAVE_AMD_CLANG=clang)
        if "no compiler" in outcome.err or "no clang" in outcome.err:
            pytest.skip(f"{request.param} is not installed")
        entries = sorted(cache.glob("*.kernel"))
        assert entries, outcome.err
        if request.param == "hipRTC" and b"hipRTC" not in entries[0].read_bytes():
            pytest.skip(f"no hipRTC that knows {arch} is installed")
        assert outcome.status == 0, outcome.out + outcome.err
        return [Listing.of_cache_entry(entry) for entry in entries]

    return listings


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("arch", ARCHES)
def test_barriers_come_after_the_accesses_that_they_order(compile_for, arch, family):
    if family == "uniform" and arch not in WAVES_OF_64[:4]:
        family = "wavelet"
    split = "64x64_4to4_split" if arch in WAVES_OF_64 else "64x64_8to4_split"
    for listing in compile_for(FAMILIES[family].format(split=split), arch):
        assert not listing.unsettled_barriers(), listing.kernel
        assert listing.kernel != "wavelet" or not listing.ends_with_unannounced_write()


def listing_of(*lines):
    return Listing(
        "\n".join(f"0 {line}" if line.startswith("<") else f"\t{line}" for line in ("<k>:", *lines, "s_endpgm"))
    )


@pytest.mark.parametrize(
    ("between", "is_unsettled"),
    [
        ([], True),
        (["s_waitcnt lgkmcnt(0)"], False),
        (["s_wait_loadcnt_dscnt 0x300"], False),
        (["s_waitcnt vmcnt(0)"], True),
        (["s_waitcnt lgkmcnt(1)"], True),
        (["ds_bpermute_b32 v0, v1, v2", "s_waitcnt lgkmcnt(1)"], False),
        (["s_cbranch_scc0 L1", "s_waitcnt lgkmcnt(0)", "<L1>:"], True),
    ],
)
def test_a_planted_missing_wait_is_found(between, is_unsettled):
    assert bool(listing_of("ds_write_b32 v0, v1", *between, "s_barrier").unsettled_barriers()) == is_unsettled


def test_a_planted_early_barrier_is_found():
    write, barrier = ["ds_write_b32 v0, v1"], ["s_waitcnt lgkmcnt(0)", "s_barrier"]
    assert listing_of("<L0>:", *barrier, *write, "s_cbranch_scc0 L0").ends_with_unannounced_write()
    assert not listing_of("<L0>:", *write, *barrier, "s_cbranch_scc0 L0").ends_with_unannounced_write()
