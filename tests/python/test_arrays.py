"""Each library's arrays go in without a copy, and the same kind comes out."""

import sys
import types

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewave

A, B = np.arange(12, dtype=np.float32).reshape(3, 4), np.arange(20, dtype=np.float32).reshape(4, 5) % 3


class Bare:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)


class Legacy(Bare):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class WithNamespace(Bare):
    device = "cpu"
    dtype = property(lambda self: self.array.dtype)

    def __array_namespace__(self):
        def empty(shape, dtype, device):
            return WithNamespace(np.empty(shape, dtype, device=device))

        def zeros(shape, dtype, device):
            return WithNamespace(np.zeros(shape, dtype, device=device))

        return types.SimpleNamespace(__name__="toy", float32=np.float32, int8=np.int8, empty=empty, zeros=zeros)


class Mutable(Legacy):
    def __setitem__(self, index, value):
        self.array[index] = value


class Immutable(Bare):
    """As JAX's arrays, which DLPack shows as writable."""

    def __setitem__(self, index, value):
        raise TypeError("immutable")


class TensorWithoutExchange(torch.Tensor):
    __dlpack_c_exchange_api__ = None


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
def test_numpy_in_numpy_out(dtype):
    result = tilewave.gemm(A.astype(dtype), B.astype(dtype))
    np.testing.assert_array_equal(result, (A @ B).astype(dtype), strict=True)


def test_negative_and_zero_strides():
    a, b, out = A[::-1, ::-1], np.broadcast_to(B[0], B.shape), np.zeros((3, 5), np.float32)
    tilewave.gemm(a, b, out=out[::-1])
    np.testing.assert_array_equal(out[::-1], a @ b)


def test_a_numpy_convolution_keeps_channels_last():
    result = tilewave.conv(np.moveaxis(np.ones((2, 6, 4), np.float32), -1, 1), np.ones((3, 4, 2), np.float32))
    assert np.moveaxis(result, 1, -1).flags.c_contiguous
    np.testing.assert_array_equal(result, np.full((2, 3, 5), 8))


@pytest.mark.parametrize("scale", [2, 2.0, np.float32(2), np.int8(2), np.array(2, np.float32), torch.tensor(2.0)])
def test_any_kind_of_number_is_an_operand(scale):
    np.testing.assert_array_equal(tilewave.gemm(A, B, epilogue="acc * s", operands={"s": scale}), 2 * A @ B)


@pytest.mark.parametrize("wrap", [Bare, Legacy])
def test_a_bare_producer_gets_numpy_back(wrap):
    np.testing.assert_array_equal(tilewave.gemm(wrap(A), wrap(B)), A @ B, strict=True)


def test_an_array_api_producer_gets_its_own_kind_back():
    np.testing.assert_array_equal(tilewave.gemm(WithNamespace(A), B).array, A @ B)
    with pytest.raises(TypeError, match="toy cannot make an array of bfloat16"):
        tilewave.gemm(WithNamespace(A), B, out_dtype="bf16")


@pytest.mark.parametrize("wrap", [np.asarray, Bare, WithNamespace])
def test_a_new_grouped_result_holds_no_old_memory(wrap):
    for _ in range(3):
        np.full((3, 5), 7, np.float32)
        result = tilewave.gemm(wrap(A), B[None], group_offsets=np.array([1, 2]))
        np.testing.assert_array_equal(getattr(result, "array", result), A @ B * [[0], [1], [0]])


@pytest.mark.parametrize("wrap", [Bare, Mutable, np.ma.masked_invalid])
def test_mutable_arrays_take_results(wrap):
    out, total = wrap(np.zeros((3, 5), np.float32)), Mutable(np.zeros((), np.float32))
    tilewave.reduce(tilewave.gemm(A, B, out=out), "sum", out=total)
    assert total.array == (A @ B).sum()


def test_torch_without_the_exchange_api(hardware):
    a, b = (torch.from_numpy(array).to(hardware.home, torch.float16) for array in (A, B))
    result = tilewave.gemm(a.as_subclass(TensorWithoutExchange), b.as_subclass(TensorWithoutExchange))
    np.testing.assert_array_equal(result.cpu(), A @ B)


def test_a_lazily_negated_view_keeps_its_sign():
    negated = torch._neg_view(torch.from_numpy(A))
    np.testing.assert_array_equal(tilewave.gemm(negated, torch.from_numpy(B)), -A @ B)


def test_gradients_are_never_dropped_in_silence():
    a, b = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    with pytest.raises(ValueError, match="a requires a gradient"):
        tilewave.gemm(a, b)
    with torch.no_grad():
        assert tilewave.gemm(a, b).eq(2).all()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="a has a forward-mode tangent"):
        tilewave.gemm(torch.autograd.forward_ad.make_dual(b, b), b)


@pytest.mark.filterwarnings("ignore")
def test_what_dlpack_cannot_carry_is_refused():
    x = torch.ones(2, 2)
    with pytest.raises(TypeError, match="x is a MaskedTensor"):
        tilewave.reduce(torch.masked.masked_tensor(x, x.tril().bool()), "sum")
    with pytest.raises(ValueError, match="a is being traced"):
        torch.jit._trace.trace(lambda x: tilewave.gemm(x, x), x)


def test_autograd_notices_an_overwritten_tensor():
    weight, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (weight * saved).sum()
    tilewave.gemm(torch.ones(2, 2), torch.ones(2, 2), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


READ_ONLY = np.broadcast_to(np.zeros((3, 5), np.float32), (3, 5))


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"a": A.tolist()}, TypeError, "a is a list"),
        ({"a": None}, TypeError, "a is None"),
        ({"b": None}, TypeError, "b is None"),
        ({"b": 2.0}, TypeError, "b is a number"),
        ({"a": A.astype(np.complex64)}, TypeError, "a has dtype complex64"),
        ({"a": A.astype(">f4")}, TypeError, "a has dtype >f4"),
        ({"a": torch.ones(3, 4, dtype=torch.bool)}, TypeError, "a has dtype torch.bool"),
        ({"a": torch.ones(3, 4).to_sparse()}, TypeError, "a is not a strided array"),
        ({"a": torch.ones(3, 4, device="meta")}, TypeError, "a is not a strided array"),
        ({"a": np.ones((1,) * 9, np.float32)}, ValueError, "a has 9 axes"),
        ({"a": np.zeros((3, 4), "f4,i1")["f0"]}, ValueError, "a has a stride"),
        ({"a": np.zeros(49, np.int8)[1:].view(np.float32).reshape(3, 4)}, ValueError, "align"),
        ({"b": B.astype(np.float64)}, ValueError, "f64"),
        ({"out": READ_ONLY}, ValueError, "out is read-only"),
        ({"out": Bare(READ_ONLY)}, ValueError, "out is read-only"),
        ({"out": Immutable(A @ B)}, ValueError, "out is read-only"),
        ({"out": Legacy(A @ B)}, ValueError, "out is read-only"),
        ({"a": np.ma.masked_equal(A, 3)}, ValueError, r"a has masked elements.*a\.filled"),
        ({"out": np.ma.masked_all((3, 5), np.float32)}, ValueError, "out has masked elements"),
        ({"epilogue": "acc + c", "operands": {"c": np.ma.masked}}, ValueError, "c has masked elements"),
        ({"out": torch._neg_view(torch.ones(3, 5))}, ValueError, "out is a lazily negated view"),
    ],
)
def test_bad_arrays_are_named(keywords, error, message):
    with pytest.raises(error, match=message):
        tilewave.gemm(**{"a": A, "b": B, **keywords})


@pytest.mark.parametrize("wrap", [np.array, torch.tensor, lambda array: Bare(np.array(array))])
def test_calls_keep_no_references(wrap):
    a, b = wrap(A), wrap(B)
    watched = [a, b, getattr(a, "array", a)]
    before = list(map(sys.getrefcount, watched))
    result = tilewave.gemm(a, b)
    with pytest.raises(ValueError, match="bias"):
        tilewave.gemm(a, b, epilogue="bias", operands={"other": b})
    assert list(map(sys.getrefcount, watched)) == before
    fresh = np.empty(1)
    assert sys.getrefcount(result) == sys.getrefcount(fresh)
