import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import tilewave
from support import Target, assert_exact, wide

extents = st.sampled_from([33, 0, 1, 2, 7, 16, 64, 70, 130])


def draw_shapes(draw):
    m, n, k = draw(extents), draw(extents), draw(extents)
    batch = draw(st.lists(st.integers(1, 3), max_size=2))

    def operand(matrix):
        if draw(st.integers(0, 5)) == 5:
            return (k,)
        own = batch[draw(st.integers(0, len(batch))) :]
        return (*(draw(st.sampled_from([extent, 1])) for extent in own), *matrix)

    return operand((m, k)), operand((k, n))


def test_matches_matmul_for_any_shape_and_strides(target):
    @target.check
    def _(draw):
        dtype = draw(st.sampled_from(target.dtypes))
        a, b = (target.strided(draw, shape, dtype) for shape in draw_shapes(draw))
        result = tilewave.gemm(a, b, device=target.device)
        assert result.dtype == dtype
        assert_exact(result, wide(a) @ wide(b))


def test_operands_broadcast_against_a_strided_output(target):
    @target.check
    def _(draw):
        dtype = draw(st.sampled_from(target.dtypes))
        a, b = (target.strided(draw, shape, dtype) for shape in draw_shapes(draw))
        product = wide(a) @ wide(b)
        tail = product.shape[draw(st.integers(0, product.ndim)) :]
        bias = target.strided(draw, [draw(st.sampled_from([extent, 1])) for extent in tail], dtype)
        out, scale = target.strided(draw, product.shape, dtype), draw(st.sampled_from([0.5, -2, 1]))
        operands = {"scale": scale, "bias": bias}
        epilogue = "relu(acc * scale + bias)"
        assert tilewave.gemm(a, b, epilogue=epilogue, operands=operands, out=out, device=target.device) is out
        assert_exact(out, F.relu(product * scale + wide(bias)))


def test_prologues_transform_the_inputs(target):
    @target.check
    def _(draw):
        a, b = (target.strided(draw, shape, torch.float16) for shape in draw_shapes(draw))
        operands = {"s": target.integers(*a.shape[-1:]), "t": target.integers(*b.shape[-2:])}
        result = tilewave.gemm(
            a, b, prologue={"a": "a * s", "b": "relu(b - t)"}, operands=operands, device=target.device
        )
        assert_exact(result, wide(a * operands["s"]) @ wide(b - operands["t"]).relu())


@pytest.mark.parametrize("out_dtype", [torch.int32, torch.float64])
def test_large_integer_sums_keep_their_low_bits_under_an_epilogue(target, out_dtype):
    a = torch.full((3, 2064), 127, dtype=torch.int8, device=target.home)
    bias = torch.tensor([1, 2, 2**30 + 3], dtype=torch.int32, device=target.home)
    keywords = {"epilogue": "acc + bias", "operands": {"bias": bias}, "device": target.device}
    result = tilewave.gemm(a, a.T, out_dtype=out_dtype, **keywords)
    assert result.tolist() == [[33290257, 33290258, 1107032083]] * 3


def test_each_group_of_rows_takes_its_own_matrix(target):
    a, b, bias = target.integers(50, 32), target.integers(3, 32, 24), target.integers(3, 1, 24)
    keywords = {"epilogue": "acc + bias", "operands": {"bias": bias}, "device": target.device}
    result = tilewave.gemm(a, b, group_offsets=torch.tensor([0, 7, 7, 50], device=target.home), **keywords)
    every = wide(a) @ wide(b) + wide(bias)
    assert_exact(result, torch.cat([every[0, :7], every[2, 7:]]))


def test_rows_of_no_group_are_zeros_unless_out_is_given(target):
    a, b, offsets = target.integers(50, 32), target.integers(2, 32, 24), torch.tensor([3, 7, 20], device=target.home)
    expected = torch.zeros(50, 24, dtype=torch.float64)
    expected[3:7], expected[7:20] = wide(a[3:7]) @ wide(b[0]), wide(a[7:20]) @ wide(b[1])
    for _ in range(3):
        torch.ones(50, 24, dtype=a.dtype, device=target.home)  # leaves its contents to the next allocation
        assert_exact(tilewave.gemm(a, b, group_offsets=offsets, device=target.device), expected)
    expected[:3] = expected[20:] = 9
    out = a.new_full((50, 24), 9)
    assert_exact(tilewave.gemm(a, b, group_offsets=offsets, out=out, device=target.device), expected)


def test_accumulates_into_its_output(target):
    a, b, c = target.integers(40, 24), target.integers(24, 56), target.integers(40, 56)
    expected = wide(a) @ wide(b) + wide(c)
    tilewave.gemm(a, b, epilogue="acc + c", operands={"c": c}, out=c, device=target.device)
    assert_exact(c, expected)


def test_activation_is_rounded_once(target):
    a, b = target.integers(65, 32) / 4, target.integers(32, 72) / 4
    result = tilewave.gemm(a, b, epilogue="gelu(acc)", out_dtype=torch.float32, device=target.device)
    torch.testing.assert_close(result.cpu(), F.gelu(wide(a) @ wide(b)).float())


@pytest.mark.parametrize(
    ("dtype", "widened"), [(torch.int8, torch.int32), (torch.float8_e4m3fn, torch.bfloat16)], ids=str
)
def test_narrow_types_widen(dtype, widened):
    a, b = torch.randint(-3, 4, (2, 19, 32)).to(dtype)
    result = tilewave.gemm(a, b.T)
    assert result.dtype == widened
    assert_exact(result, wide(a) @ wide(b).T)


@pytest.mark.parametrize(
    ("a", "b", "keywords", "error", "message"),
    [
        ((2, 3), (4, 5), {}, ValueError, "3.*4|4.*3"),
        ((2, 2, 3), (3, 3, 5), {}, ValueError, "do not broadcast"),
        ((2, 3), (3, 5), {"group_offsets": torch.arange(2)}, ValueError, "with group_offsets"),
        ((), (3, 5), {}, ValueError, "a has no axes"),
        ((2, 3), (3, 5), {"out": torch.ones(2, 4)}, ValueError, r"out has shape \(2, 4\).*\(2, 5\)"),
        ((2, 3), (3, 5), {"out": torch.ones(2, 5), "out_dtype": "float16"}, ValueError, "out_dtype is f16"),
        ((2, 3), (3, 5), {"out_dtype": "i8"}, ValueError, "int64 in NumPy.*'int8'"),
        ((2, 3), (3, 5), {"out_dtype": "f16"}, ValueError, "float128 in NumPy.*'float16'"),
        ((2, 3), (3, 5), {"out": torch.ones(5).expand(2, 5)}, ValueError, "out"),
        ((2, 3), (3, 5), {"out_dtype": torch.bool}, TypeError, "torch.bool"),
        ((2, 3), (3, 5), {"precision": "fast"}, ValueError, "precision is 'fast'"),
        ((2, 3), (3, 5), {"epilogue": "acc + bias"}, ValueError, "bias"),
        ((2, 3), (3, 5), {"epilogue": F.relu}, TypeError, "epilogue .* must be a string"),
        ((2, 3), (3, 5), {"epilogue": "acc + c", "operands": {"c": torch.ones(4)}}, ValueError, "c"),
        ((2, 3), (3, 5), {"epilogue": "acc + c", "operands": {"c": None}}, TypeError, "operand c is None"),
        ((2, 3), (3, 5), {"operands": [1.0]}, TypeError, "must be a dict"),
        ((2, 3), (3, 5), {"operands": {f"s{i}": 1.0 for i in range(65)}}, ValueError, "65 operands"),
        ((2, 3), (3, 5), {"device": "cuda"}, ValueError, "the arrays are on cpu"),
        ((2, 3), (3, 5), {"device": "tpu"}, ValueError, "device is 'tpu'"),
    ],
)
def test_bad_input_names_its_cause(a, b, keywords, error, message):
    with pytest.raises(error, match=message):
        tilewave.gemm(torch.ones(a), torch.ones(b), **keywords)


def test_an_output_that_overlaps_an_input_is_refused_and_kept():
    a = torch.ones(4, 4)
    with pytest.raises(ValueError, match="out"):
        tilewave.gemm(a, torch.ones(4, 4), out=a)
    assert a.eq(1).all()


def test_side_results_have_any_type_and_strides(target):
    @target.check
    def _(draw):
        dtype = draw(st.sampled_from(target.dtypes))
        a, b = (target.strided(draw, shape, dtype) for shape in draw_shapes(draw))
        product = wide(a) @ wide(b)
        first, second, c = (target.strided(draw, product.shape, each) for each in (dtype, torch.float32, dtype))
        operands = {"second": second, "c": c, "first": first}
        epilogue = "first = acc + c; second = 2 * first; max(second, acc)"
        result = tilewave.gemm(a, b, epilogue=epilogue, operands=operands, device=target.device)
        assert_exact(first, product + wide(c))
        assert_exact(second, 2 * (product + wide(c)))
        assert_exact(result, torch.maximum(2 * (product + wide(c)), product))


@pytest.mark.parametrize("instance", ["128x256_2x1", "128x128_pingpong", "128x128_parts", "64x32_d256_swap_join"])
@pytest.mark.parametrize("device", ["sim:sm90", "cuda"])
def test_a_side_result_of_a_long_epilogue(device, instance):
    target = Target.open(device)
    a, b, bias = target.integers(700, 512), target.integers(264, 512).T, target.integers(264)
    operands = {"bias": bias, "h": a.new_empty(700, 264)}
    with tilewave.plan_options(instance=instance, max_sms=4):
        result = tilewave.gemm(a, b, epilogue="h = acc + bias; gelu(h)", operands=operands, device=device)
    assert_exact(operands["h"], wide(a) @ wide(b) + wide(bias))
    torch.testing.assert_close(result.cpu(), F.gelu(wide(operands["h"])).half())


def test_a_side_result_keeps_the_rows_of_no_group(target):
    a, b, side = target.integers(50, 16), target.integers(2, 16, 24), target.integers(50, 24)
    expected, offsets = wide(side), torch.tensor([3, 20, 41], dtype=torch.int32, device=a.device)
    expected[3:20], expected[20:41] = wide(a[3:20]) @ wide(b[0]), wide(a[20:41]) @ wide(b[1])
    tilewave.gemm(a, b, group_offsets=offsets, epilogue="s = acc; -s", operands={"s": side}, device=target.device)
    assert_exact(side, expected)


@pytest.mark.parametrize(
    ("keywords", "side", "message"),
    [
        ({"epilogue": "s = acc; s = acc; acc"}, torch.empty(2, 2), "assigned twice"),
        ({"epilogue": "s = s + acc; acc"}, torch.empty(2, 2), "read before it is assigned"),
        ({"epilogue": "s = acc"}, torch.empty(2, 2), "expected an operator or ';'"),
        ({"epilogue": "acc = 1; s"}, torch.empty(2, 2), "no tensor operand"),
        ({"epilogue": "s = acc; acc"}, torch.empty(2), "its shape"),
        ({"epilogue": "s = acc; acc"}, torch.empty(2).expand(2, 2), "overlaps itself"),
        ({"epilogue": "s = acc; acc"}, torch.empty(2, 2, dtype=torch.int32), "not floating"),
        ({"epilogue": "s = acc; acc"}, np.broadcast_to(np.zeros((2, 2), "f"), (2, 2)), "read-only"),
        ({"epilogue": "s = acc; acc", "prologue": "a * s"}, torch.empty(2, 2), "a prologue reads it"),
        ({"prologue": "s = a; a"}, torch.empty(2, 2), "only the epilogue"),
    ],
)
def test_a_bad_assignment_is_refused(keywords, side, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tilewave.gemm(torch.ones(2, 2), torch.ones(2, 2), **keywords, operands={"s": side})
