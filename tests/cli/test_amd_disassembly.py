"""Every family of kernels, as hipRTC and clang compile it for AMD's GPUs, along every path of its disassembly."""

import os

import pytest
from amd_listing import ARITHMETIC, BARRIER, BUFFER_READ, LDS_READ, LDS_WRITE, MATRIX, Listing, compiled, count
from test_kernel import KERNELS, SOFTMAX, gemm

GEMM = "gemm --m 1500 --n 1360 --k 2640"
CONV = "conv --n 32 --c 64 --k 128 --size 28x28 --filter 3x3 --pad 1"
ATTENTION = "--batch 4 --heads 16 --q-length 2048 --kv-length 2048 --head-dim 128"
SSD = "ssd --heads 2 --head-dim 64 --state 128"
FAMILIES = {
    "wavelet": f"{GEMM} --layout nt --instance {{large}}",
    "split": "gemm --m 64 --n 64 --k 26400 --layout tn --dtype bf16 --instance {split}",
    "pingpong": f"{GEMM} --layout nn --instance 256x256_pingpong",
    "convolution": f"{CONV} --epilogue 'gelu(acc + bias)'",
    "filter-gradient": f"{CONV} --kind filter_gradient",
    "attention": f"attention {ATTENTION}",
    "attention-backward": f"attention_backward {ATTENTION}",
    "uniform": f"{GEMM} --layout nt --instance 128x128_uniform",
    "depthwise": "conv --n 2 --c 40 --k 40 --groups 40 --size 9x11 --filter 3x3 --pad 1",
    "ssd": f"{SSD} --sequences 9000,1x3",
    "reduce": "reduce --op max --shape 3000x40 --axes 0",
    "transpose": "permute --shape 3x40x9x11 --axes 0x2x3x1",
    "custom-gemm": f"compile {KERNELS}/gemm.c {gemm(128, 32)}",
    "custom-softmax": f"compile {KERNELS}/softmax.c {SOFTMAX}",
}
ROOMY = ["gfx942", "gfx90a", "gfx950"]
WAVES_OF_64 = [*ROOMY, "gfx908", "gfx803"]
IS_FULL = os.environ.get("TILEWAVE_TEST_FULL")
ARCHES = [*WAVES_OF_64, "gfx1201", "gfx1100", "gfx1030"] if IS_FULL else ["gfx942", "gfx1201"]
COSTLY = ["filter-gradient", "attention", "attention-backward"]


def line_of(family, arch):
    if arch not in WAVES_OF_64:
        return FAMILIES[family].format(large="128x128_8to8", split="64x64_8to4_split")
    return FAMILIES[family].format(large="256x128_4to4" if arch in ROOMY else "128x128_4to4", split="64x64_4to4_split")


@pytest.fixture(params=["clang", "hipRTC"])
def compile_for(request):
    return lambda line, arch: compiled(request.param, arch, line)


@pytest.mark.parametrize("family", [family for family in FAMILIES if IS_FULL or family not in COSTLY])
@pytest.mark.parametrize("arch", ARCHES)
def test_barriers_come_after_the_accesses_that_they_order(compile_for, arch, family):
    if arch not in {"uniform": WAVES_OF_64[:4], "pingpong": ROOMY}.get(family, [arch]):
        family = "wavelet"
    for listing in compile_for(line_of(family, arch), arch):
        assert not listing.unsettled_barriers(), listing.kernel
        assert listing.kernel != "wavelet" or not listing.ends_with_unannounced_write()


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_load_waves_leave_two_steps_in_flight_at_every_wait(compile_for, arch):
    (listing,) = compile_for(line_of("wavelet", arch), arch)
    loop = listing.main_loop(BUFFER_READ)
    steps, waits = count(loop, BARRIER), [it.global_reads_left for it in loop if it.global_reads_left is not None]
    assert steps == 3
    assert min(waits) >= 2 * count(loop, BUFFER_READ) / steps > 0


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_no_multiply_waits_for_the_newest_slice(compile_for, arch):
    (listing,) = compile_for(line_of("wavelet", arch), arch)
    loop, copies, slices = listing.main_loop(MATRIX), 2, 2
    waits = [
        it.lds_accesses_left
        for at, it in enumerate(loop)
        if it.lds_accesses_left is not None and not count(loop[at : at + 3], BARRIER)
    ]
    assert min(waits) >= count(loop, LDS_READ) / copies / slices > 0


def test_ping_pong_does_nothing_else_while_it_multiplies(compile_for):
    (listing,) = compile_for(FAMILIES["pingpong"], "gfx942")
    loop = listing.main_loop(MATRIX)
    raised, lowered = (loop.index(it) for it in loop if it.name == "s_setprio")
    assert (loop[raised].operands, loop[lowered].operands) == ("1", "0")
    assert count(loop[raised:lowered], r"v_|ds_|buffer_") == count(loop[raised:lowered], MATRIX) == 32
    assert (count(loop, BARRIER), count(loop, LDS_READ), count(loop, BUFFER_READ)) == (2, 12, 4)


@pytest.mark.parametrize("family", ["split", "pingpong", "filter-gradient", "ssd", "attention", "attention-backward"])
def test_no_operand_is_read_two_bytes_at_a_time(family):
    listings = compiled("clang", "gfx942", line_of(family, "gfx942"))
    code = [instruction for listing in listings for instruction in listing.code]
    assert count(code, MATRIX)
    assert not count(code, r"ds_(read|load)_[ui]16")


def test_gfx950_loads_straight_to_lds_three_steps_ahead():
    (listing,) = compiled("clang", "gfx950", line_of("wavelet", "gfx950"))
    loop = listing.main_loop(BUFFER_READ)
    assert [it.operands.split()[-1] for it in loop if it.matches(BUFFER_READ)] == ["lds"] * 6
    assert [it.global_reads_left for it in loop if it.global_reads_left is not None] == [12]
    assert not count(loop, LDS_WRITE)
    assert not any(it.global_reads_left is not None for it in listing.main_loop(MATRIX))


def test_split_k_hands_over_between_chiplets(compile_for):
    """The CDNA 3 guide, 9.1.10: at the device's scope, `sc1`, these write back and invalidate a chiplet's L2."""
    (listing,) = compile_for(line_of("split", "gfx942"), "gfx942")

    def step(it, state):
        if it.matches("global_store"):
            return "dirty"
        if it.name == "buffer_wbl2" and "sc1" in it.operands and state == "dirty":
            return "writing back"
        if it.global_reads_left == 0 and state == "writing back":
            return "clean"
        return "stale" if it.matches("global_atomic") else state

    counts = {state for at, state in listing.walk("clean", step, False) if listing.code[at].matches("global_atomic")}
    assert counts == {"clean", "stale"}
    after = listing.code[max(at for at, it in enumerate(listing.code) if it.matches("global_atomic")) :]
    assert any(it.name == "buffer_inv" and "sc1" in it.operands for it in after)
    assert {"sc1" in it.operands for it in listing.code if it.matches("global_load")} == {True}


def test_a_convolution_finds_eight_addresses_in_forty_instructions(compile_for):
    (listing,) = compile_for(f"{CONV} --instance 128x128_4to4_form4_direct", "gfx942")
    loop = listing.main_loop(BUFFER_READ)
    assert count(loop, BUFFER_READ) == 8 * count(loop, BARRIER) > 0
    assert count(loop, ARITHMETIC) <= 40 * count(loop, BARRIER)
    assert not count(loop, r"v_(mul|mad)")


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
