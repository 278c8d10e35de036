"""The tile API as its users meet it, on the simulator of each kind of GPU and on any that is there."""

import dataclasses

import pytest
import torch

from custom_kernels import RELAY, SIMULATORS, TURNS, gemm, integers, plain
from support import Target, assert_exact, wide
from tilewave.kernel import Crew, Product, Ring, Sums, Tile

everywhere = pytest.mark.parametrize("device", [*SIMULATORS, "cuda"], indirect=True)


@pytest.fixture
def device(request):
    """New tensors lie where its kernels run."""
    with torch.device(Target.open(request.param).home):
        yield request.param


def edited(kernel, old, new):
    source = kernel.source.read_text()
    assert old in source
    return dataclasses.replace(kernel, source=source.replace(old, new))


def check_gemm(kernel, a, b, device, dtype=torch.float32):
    out = torch.zeros(len(a), len(b), dtype=dtype)
    kernel(a, b, out, alpha=2, device=device)
    assert_exact(out, 2 * wide(a) @ wide(b).T)


@everywhere
@pytest.mark.parametrize(("rows", "end"), [(450, 450), (450, 290), (70, 0)])
def test_three_legs_convert_scale_and_send(device, rows, end):
    x, w, scale = integers(rows, 64), integers(64, 64, dtype=torch.int8), integers(8, 64, dtype=torch.float32)
    y = torch.full((rows, 64), 7.0).half()
    RELAY(x, w, scale, y, end=end, blocks=2, device=device)
    expected = wide(x) @ wide(w).T * wide(scale).repeat_interleave(64, 0)[:rows]
    expected[end:] = 7
    assert_exact(y, expected)


@everywhere
def test_copies_take_turns_over_tensors_of_rank_five(device):
    """The batch's axes have gaps between them, and no two merge. The kernel demands TMA."""
    a = integers(2, 3, 3, 120, 160)[:, :2, :2, :, :136].transpose(0, 1)
    b = integers(2, 48, 2, 2, 136).movedim(1, 3)
    out = torch.zeros(2, 2, 120, 2, 56).movedim(2, 3)[..., :48]
    TURNS(a, b, out, blocks=8, device=device)
    assert_exact(out, wide(a) @ wide(b).mT)


@everywhere
@pytest.mark.parametrize(
    "options",
    [
        {"copies": 2},
        {"parts": 3, "stages": 1},
        {"rows": 128, "stages": 3, "stagger": 1, "deferred": 2, "row_blocks": 2},
    ],
    ids=lambda options: "-".join(options),
)
def test_the_pipeline_takes_rows_at_run_time(device, options):
    kernel = gemm(**options)
    for m in (0, 1, 300):
        check_gemm(kernel, integers(m, 200), integers(136, 200), device)


@pytest.mark.parametrize("blocks", [16, 19])
def test_each_chiplet_takes_neighbouring_tiles(blocks):
    """Blocks are dealt to MI300's eight chiplets in turn. Here each tile is made of its block's number."""
    kernel = edited(gemm(), "*= args->alpha", "= tw_block()")
    out = torch.zeros(64 * blocks, 64)
    kernel(integers(64 * blocks, 32), integers(64, 32), out, alpha=1, blocks=blocks, device="sim:gfx942")
    assert out[::64, 0].tolist() == sorted(range(blocks), key=lambda block: block % 8)


def test_strips_are_loaded_each_from_its_own_row_and_stored_directly():
    kernel = edited(
        TURNS,
        "tw_load(args, &ring, B, tw_point_at(tw_block(), 0, depth));",
        "if (tw_lane() < 4) tw_load_strip(args, &ring, B, tw_lane(), tw_point_at(0, 48 - 16 * tw_lane(), depth));"
        "tw_wave_sync();",
    )
    a, b, out = TURNS.tiles
    kernel = dataclasses.replace(
        kernel,
        source=kernel.source.replace(" && OUT.mover == TW_BY_BOX", ""),
        tiles=[a, dataclasses.replace(b, strip_rows=16), dataclasses.replace(out, is_direct=True)],
    )
    reversed_strips = integers(64, 64).view(4, 16, 64).flip(0).flatten(0, 1)
    assert_exact(run_turns(kernel, "sim:sm90"), wide(integers(128, 64)) @ wide(reversed_strips).T)


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_grid_is_rounded_up_to_clusters(blocks):
    a, b, out = integers(500, 40), integers(64, 40), torch.zeros(500, 64)
    gemm(row_blocks=2)(a, b, out, alpha=1, blocks=blocks, device="sim:sm90")
    assert_exact(out, a.double() @ b.double().T)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx942"])
def test_an_input_with_no_batch_serves_every_batch(device):
    a, b, out = integers(3, 70, 40), integers(64, 40), torch.zeros(3, 70, 64)
    gemm()(a, b, out, alpha=1, device=device)
    assert_exact(out, a.double() @ b.double().T)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx1100"])
def test_a_loaded_tile_is_sent_to_a_tensor_of_another_order(device):
    kernel = plain(
        """if (!tw_become(MOVE)) return;
        tw_cursor loads = tw_producer(RING, MOVE), sends = tw_consumer(RING, MOVE);
        tw_enter(&loads), tw_load(args, &loads, X, tw_point_at(0, 0, 0)), tw_leave(&loads);
        tw_send(args, Y, tw_point_at(0, 0, 0), tw_in(Y, tw_enter(&sends)).at), tw_await_sends(Y, 0);""",
        "X",
        "Y",
        crews=[Crew("MOVE", 1)],
        rings=[Ring("RING", "MOVE MOVE")],
        tiles=[Tile("X", 32, 96, ring="RING"), Tile("Y", 32, 96, ring="RING", reuses="X", is_sent=True)],
    )
    x, y = integers(24, 88), torch.zeros(88, 24).half().T
    kernel(x, y, blocks=1, device=device)
    assert torch.equal(x, y)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:sm80", "cuda"], indirect=True)
@pytest.mark.parametrize("order", ["rows", "columns", "unaligned"])
def test_tf32_inputs_are_rounded(device, order):
    exact = integers(64, 64, dtype=torch.float32)
    a = exact * (1 - 2**-13)  # truncation would lose 2^-11 of each
    a = {"rows": a, "columns": a.T.contiguous().T, "unaligned": torch.cat([a, a[:, :1]], 1)[:, :64]}[order]
    out = torch.zeros(64, 64)
    gemm(precision="tf32")(a, a, out, alpha=1, device=device)
    assert_exact(out, wide(exact) @ wide(exact).T)


@pytest.mark.parametrize(
    ("device", "dtype", "depth", "out"),
    [
        ("sim:sm90", torch.float8_e4m3fn, 256, torch.float32),
        ("sim:sm89", torch.float8_e5m2, 64, torch.float32),
        ("sim:gfx942", torch.float8_e4m3fnuz, 64, torch.float32),
        ("sim:sm90", torch.int8, 64, torch.int32),
        ("sim:gfx1100", torch.int8, 64, torch.int32),
        ("sim:sm80", torch.float64, 16, torch.float64),
    ],
)
def test_products_of_other_types(device, dtype, depth, out):
    check_gemm(gemm(depth), integers(70, 320, dtype=dtype), integers(64, 320, dtype=dtype), device, out)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx942"])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_are_exact(device, dtype):
    kernel = plain("tw_index i = tw_thread();\ntw_write(args, Y, &i, tw_read_integer(args, X, &i) - 1);", "X", "Y")
    x = torch.tensor([torch.iinfo(dtype).max - 1, torch.iinfo(dtype).min + 2, 2**24 + 2], dtype=dtype)
    y = torch.zeros_like(x)
    kernel(x, y, blocks=1, device=device)
    assert torch.equal(y, x - 1)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx942"])
def test_lanes_sum_doubles(device):
    kernel = plain(
        "tw_index i = tw_thread();\ntw_write(args, Y, &i, tw_lanes_sum(tw_read(args, X, &i), 16));", "X", "Y"
    )
    x = 1 + torch.arange(128).double() * 2**-40
    y = torch.zeros_like(x)
    kernel(x, y, blocks=1, device=device)
    assert_exact(y, x.view(-1, 16).sum(1).repeat_interleave(16))


def run_turns(kernel, device):
    out = torch.zeros(128, 64)
    kernel(integers(128, 64), integers(64, 64), out, blocks=1, device=device)
    return out


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx942"])
def test_a_missing_give_is_reported(device):
    with pytest.raises(RuntimeError, match="taken, and not given back"):
        run_turns(edited(TURNS, "tw_give(SUMS, &values);", ""), device)


@pytest.mark.parametrize("device", ["sim:sm90", "sim:gfx942"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("tw_take(SUMS, &values, 0);", ""), ("tw_give(", "values.at[0] = 1; tw_give(")],
    ids=["read", "changed"],
)
def test_a_missing_take_is_reported(device, old, new):
    with pytest.raises(RuntimeError, match="not taken"):
        run_turns(edited(TURNS, old, new), device)


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ("tw_in(B, stage), true", "tw_transposed(tw_in(B, stage)), true", "needs_the_b_that_the_product_names"),
        ("tw_in(B, stage), true", "tw_resident(B), true", "need_a_tile_in_no_ring"),
        ("&ring, B,", "&ring, OUT,", "needs_a_tile_of_the_cursors_ring"),
        ("tw_store(args, OUT,", "tw_store(args, B,", "needs_a_tile_with_sums"),
        ("tw_consumer(RING, MATH)", "tw_producer(RING, MATH)", "this_crew_is_not_on_that_leg"),
        (
            "tw_give(SUMS, &values);",
            "tw_line l; tw_join_rows(SUMS, &values, TW_SUM, &l);",
            "needs_sums_with_joins_rows",
        ),
    ],
    ids=["operand", "resident", "ring", "store", "leg", "join"],
)
@pytest.mark.parametrize("device", ["sim:sm90", "offline:sm90"])
def test_a_broken_rule_fails_the_compile_by_name(device, old, new, rule):
    with pytest.raises(RuntimeError, match=rule):
        run_turns(edited(TURNS, old, new), device)


def test_a_store_of_other_sums_fails_the_compile_by_name():
    kernel = dataclasses.replace(
        edited(TURNS, "tw_store(args, OUT, SUMS", "tw_store(args, OUT, NARROW"),
        tiles=[*TURNS.tiles, Tile("C", 8, 32, dtype="float16")],
        sums=[*TURNS.sums, Sums("NARROW", "MATH", 64, 8)],
        products=[*TURNS.products, Product("OTHER", "NARROW", "A", "C")],
    )
    with pytest.raises(RuntimeError, match="the_shape_that_the_tile_names"):
        run_turns(kernel, "offline:sm90")


@pytest.mark.parametrize("device", ["sim:sm80", "offline:sm90"])
def test_swapped_operands_fail_the_compile_by_name(device):
    kernel = edited(gemm(rows=128), "tw_in(A, stage), tw_in(B, stage)", "tw_in(B, stage), tw_in(A, stage)")
    with pytest.raises(RuntimeError, match="that_the_product_names"):
        check_gemm(kernel, integers(128, 32), integers(64, 32), device)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"products": []}, "crew MATH needs a product"),
        ({"crews": [Crew("LOAD", 4), Crew("MATH", 1)]}, "would hold 512 values"),
    ],
)
def test_sums_that_cannot_be_spread_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        check_gemm(
            dataclasses.replace(gemm(rows=256), schedule=None, **change), integers(8, 8), integers(8, 8), "sim:sm80"
        )
