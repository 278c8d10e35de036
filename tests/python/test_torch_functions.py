"""The drop-in functions, against PyTorch's own samples and checkers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import tilewave
import tilewave.torch as tw
from support import assert_exact, wide

CONVOLUTIONS = [f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)]


def addmm(c, a, b, *, alpha=1, beta=1):
    epilogue = "alpha * acc + beta * c" if beta else "alpha * acc"
    return tilewave.gemm(a, b, epilogue=epilogue, operands={"alpha": alpha, "beta": beta, "c": c})


OURS = {"mm": tilewave.gemm, "bmm": tilewave.gemm, "matmul": tilewave.gemm, "addmm": addmm} | {
    f"nn.functional.{name}": getattr(tw, name) for name in ["linear", *CONVOLUTIONS]
}


@pytest.mark.filterwarnings("ignore:Using padding=.same.")
@pytest.mark.parametrize("name", OURS)
def test_op_info_samples(op_infos, name):
    is_differentiable = name.startswith("nn.")
    samples = list(op_infos[name].sample_inputs("cpu", torch.float64, requires_grad=is_differentiable))
    assert samples
    for sample in samples:
        arguments = (sample.input, *sample.args)
        result, expected = (function(*arguments, **sample.kwargs) for function in (OURS[name], op_infos[name].op))
        torch.testing.assert_close(result, expected)
        if is_differentiable:
            tensors, dy = [value for value in arguments if isinstance(value, torch.Tensor)], torch.randn_like(expected)
            torch.testing.assert_close(*(torch.autograd.grad(y, tensors, dy) for y in (result, expected)))
            with torch.no_grad():
                torch.testing.assert_close(OURS[name](*arguments, **sample.kwargs), expected)


LAYERS = [
    *("layer_norm", "rms_norm", "group_norm", "batch_norm", "softmax", "log_softmax"),
    *(f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_op_info_samples_of_norms_and_pooling(op_infos, name, launches):
    info = op_infos.get(f"nn.functional.{name}") or op_infos[name]
    for sample in info.sample_inputs("cpu", torch.float32, requires_grad=True):
        keywords = {key: False if key == "return_indices" else value for key, value in sample.kwargs.items()}
        results = []
        for function in getattr(tw, name), getattr(F, name):
            torch.manual_seed(0)
            arguments, named = copy.deepcopy(((sample.input, *sample.args), keywords))
            y = function(*arguments, **named)
            leaves = [value for value in (*arguments, *named.values()) if getattr(value, "requires_grad", False)]
            results.append((y, torch.autograd.grad(y, leaves, torch.randn(y.shape), allow_unused=True), arguments))
        assert results[0][0].stride() == results[1][0].stride()
        given = [[value for value in arguments if torch.is_tensor(value)] for *_, arguments in results]
        torch.testing.assert_close(*given)
        torch.testing.assert_close(results[0][:2], results[1][:2], rtol=1e-4, atol=1e-4, equal_nan=True)
    assert sum(launch.endswith("_backward") for launch in launches) >= 2


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_has_second_derivatives_and_compiles(name, launches):
    (x,), results = tensors((3, 5), requires_grad=True), []
    for function in getattr(tw, name), getattr(F, name):
        (dx,) = torch.autograd.grad(function(x, 0).square().sum(), x, create_graph=True)
        compiled = torch.compile(lambda x, function=function: function(x, 0), backend="eager", fullgraph=True)
        results.append((torch.autograd.grad(dx.square().sum(), x), compiled(x)))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)
    assert launches[0] == "softmax"


def tensors(*shapes, **keywords):
    torch.manual_seed(0)
    return [torch.randn(shape, **keywords) for shape in shapes]


CALLS = {
    "linear": ([(2, 3, 4), (5, 4), (5,)], {}),
    "conv2d": ([(2, 4, 6, 5), (6, 2, 3, 2), (6,)], {"stride": (2, 1), "padding": 1, "groups": 2}),
    "conv_transpose1d": ([(2, 4, 5), (4, 3, 3), (3,)], {"stride": 2, "padding": 1, "output_padding": 2, "dilation": 3}),
}


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives(name):
    shapes, keywords = CALLS[name]
    inputs = tensors(*shapes, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda *args: getattr(tw, name)(*args, **keywords), inputs, fast_mode=True)


@pytest.mark.parametrize("name", CALLS)
def test_forward_and_backward_on_each_device(hardware, name):
    shapes, keywords = CALLS[name]
    ours = [hardware.integers(*shape).requires_grad_() for shape in shapes]
    theirs = [wide(tensor).requires_grad_() for tensor in ours]
    result, expected = getattr(tw, name)(*ours, **keywords), getattr(F, name)(*theirs, **keywords)
    dy = hardware.integers(*result.shape)
    assert_exact(result, expected)
    for pair in zip(
        torch.autograd.grad(result, ours, dy), torch.autograd.grad(expected, theirs, wide(dy)), strict=True
    ):
        assert_exact(*pair)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "tilewave":
            self.calls[function] = args
        return function(*args, **kwargs or {})


def test_opcheck():
    with Recorder() as recorder:
        for name, (shapes, keywords) in CALLS.items():
            getattr(tw, name)(*tensors(*shapes, requires_grad=True), **keywords).sum().backward()
    assert len(recorder.calls) == 4
    for operator, arguments in recorder.calls.items():
        leaves = [value.detach().clone().requires_grad_() if torch.is_tensor(value) else value for value in arguments]
        torch.library.opcheck(operator, leaves)


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("name", CALLS)
def test_transforms_and_odd_tensors_get_pytorchs_results(name):
    (x, w, bias), keywords = tensors(*CALLS[name][0]), CALLS[name][1]
    odd = torch.frombuffer(bytearray(bias.nbytes + 1), dtype=bias.dtype, offset=1).copy_(bias)

    def results(function):
        def layer(x, w=w, bias=bias):
            return function(x, w, bias, **keywords)

        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent
        return tangent, torch.func.jacrev(layer)(x), layer(x, bias=odd), layer(x.cfloat(), w.cfloat(), None)

    torch.testing.assert_close(results(getattr(tw, name)), results(getattr(F, name)))


def test_meta_tensors_get_a_shape():
    assert tw.conv1d(*tensors((2, 4, 9), (3, 4, 2), device="meta")).shape == (2, 3, 8)


def test_compiles_without_a_graph_break():
    def network(functions, x, w, v):
        x = functions.conv2d(x.to(memory_format=torch.channels_last), w, padding="same").relu()
        return functions.linear(functions.conv_transpose2d(x, w, stride=2).mean((2, 3)), v).sum()

    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in 5, 8:
        inputs = tensors((2, 4, size, size), (6, 4, 3, 3), (7, 4), dtype=torch.float64, requires_grad=True)
        results = compiled(tw, *inputs), network(F, *inputs)
        torch.testing.assert_close(*((y, torch.autograd.grad(y, inputs)) for y in results))


@pytest.mark.parametrize("name", CALLS)
def test_autocast(hardware, name):
    shapes, keywords = CALLS[name]
    inputs = [hardware.integers(*shape, dtype=torch.float32).requires_grad_() for shape in shapes]
    with torch.autocast(hardware.home, torch.bfloat16):
        result = getattr(tw, name)(*inputs, **keywords)
    assert result.dtype == torch.bfloat16
    assert_exact(result, getattr(F, name)(*map(wide, inputs), **keywords))
    assert torch.autograd.grad(result.sum(), inputs[1])[0].dtype == torch.float32


@pytest.mark.parametrize("requires_grad", [False, True])
def test_negated_views_and_memory_formats(requires_grad):
    x, w = tensors((2, 4, 5, 5), (6, 4, 3, 3), requires_grad=requires_grad)
    for weight in w, w.to(memory_format=torch.channels_last):
        result, expected = tw.conv2d(torch._neg_view(x), weight), F.conv2d(-x, weight)
        torch.testing.assert_close(result, expected, check_stride=True)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(
    ("shapes", "keywords", "message"),
    [
        ([(5, 5), (6, 4, 3, 3)], {}, "2 spatial axes"),
        ([(2, 3, 5, 5), (6, 4, 3, 3)], {}, "w has shape"),
        ([(2, 4, 1, 1), (6, 4, 3, 3)], {}, "filter"),
        ([(2, 4, 5, 5), (6, 4, 3, 3), (1,)], {}, "bias has shape"),
        ([(2, 4, 5, 5), (6, 4, 3, 3)], {"stride": 0}, "stride is 0"),
        ([(2, 4, 5, 5), (6, 4, 3, 3)], {"stride": 2, "padding": "same"}, "with stride 1"),
    ],
)
def test_bad_input_names_its_cause(shapes, keywords, message, requires_grad):
    with pytest.raises(ValueError, match=message):
        tw.conv2d(*tensors(*shapes, requires_grad=requires_grad), **keywords)
