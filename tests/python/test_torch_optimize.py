"""optimize() changes speed and nothing else."""

import copy
import gc
import io
import pickle
import weakref
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import tilewave
import tilewave.torch as tw

pytestmark = [pytest.mark.usefixtures("takes_all"), pytest.mark.filterwarnings("ignore")]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.up, self.head = nn.ConvTranspose2d(4, 2, 2, stride=2), nn.Linear(128, 5)

    def forward(self, x):
        return self.head(self.up(self.norm(self.conv(x)).relu_()).view(-1, 128)).tanh_()


def pair(make=Net):
    torch.manual_seed(0)
    stock = make().eval()
    switched = copy.deepcopy(stock)
    tw.optimize(switched)
    return stock, switched


def image(*shape, **keywords):
    return torch.randn(shape or (2, 3, 6, 6), generator=torch.Generator().manual_seed(1), **keywords)


def assert_same(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def gradients(model, x, forward=None):
    x = x.detach().requires_grad_()
    y = (forward or model)(x)
    return y, torch.autograd.grad(y.square().sum(), [x, *model.parameters()])


def test_forward_and_backward_run_on_tilewave(launches):
    stock, switched = pair()
    assert_same(gradients(switched, image()), gradients(stock, image()))
    assert sorted(launches) == sorted(
        ["conv", "conv_transpose", "conv_filter_gradient"] * 2 + ["gemm"] * 3 + ["norm", "norm_backward"]
    )
    assert_same(switched.state_dict(), stock.state_dict())


def test_any_layer_gives_pytorchs_values_and_strides(hardware):
    @hardware.check
    def _(draw):
        axes, groups = draw(st.integers(0, 3)), draw(st.sampled_from([1, 1, 2]))
        channels = [groups * draw(st.sampled_from([1, 3, 8])) for _ in range(2)]
        shape = [draw(st.sampled_from([1, 2, 17])), channels[0], *(draw(st.sampled_from([1, 6])) for _ in range(axes))]
        if axes:
            kind = getattr(nn, f"Conv{draw(st.sampled_from(['', 'Transpose']))}{axes}d")
            taps = draw(st.sampled_from([1, 3]))
            stock = kind(*channels, taps, draw(st.integers(1, 2)), taps // 2, groups=groups, bias=draw(st.booleans()))
        else:
            stock, shape = nn.Linear(*channels, bias=draw(st.booleans())), [3] * draw(st.integers(0, 2)) + shape[:2]
        dtype = draw(st.sampled_from(hardware.dtypes[:2]))
        for parameter in stock.parameters():
            parameter.data = hardware.integers(*parameter.shape, dtype=dtype).sign()
        x = hardware.strided(draw, shape, dtype)
        if axes > 1:
            formats = st.sampled_from(
                [torch.contiguous_format, [torch.channels_last, torch.channels_last_3d][axes - 2]]
            )
            stock.to(memory_format=draw(formats))
            x = x.contiguous(memory_format=draw(formats)) if draw(st.booleans()) else x
        tw.optimize(switched := copy.deepcopy(stock))
        for _ in range(2):  # on a GPU, PyTorch stands in while the kernels compile
            results = [gradients(model, x, lambda x, model=model: model(x) / 64) for model in (switched, stock)]
            torch.testing.assert_close(*results, rtol=2**-6, atol=2**-6)
            assert switched(x).stride() == stock(x).stride()
            tilewave.precompile(lambda: None)


LAYERS = {
    "layer norm": lambda: nn.LayerNorm([6, 7]),
    "layer norm without bias": lambda: nn.LayerNorm(7, bias=False),
    "rms norm": lambda: nn.RMSNorm(7),
    "group norm": lambda: nn.GroupNorm(2, 8),
    "group norm without weights": lambda: nn.GroupNorm(8, 8, affine=False),
    "batch norm": lambda: nn.BatchNorm2d(8, momentum=0.3),
    "batch norm in eval mode": lambda: nn.BatchNorm2d(8).eval(),
    "batch norm without statistics": lambda: nn.BatchNorm2d(8, track_running_stats=False).eval(),
    "batch norm's subclass": lambda: type("Own", (nn.BatchNorm2d,), {})(8),
    "max pooling": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True),
    "average pooling": lambda: nn.AvgPool2d((2, 3), 1),
}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("case", LAYERS)
def test_norms_and_pooling_give_pytorchs_values_strides_and_state(case, memory_format, hardware, launches):
    stock = LAYERS[case]().to(hardware.home)
    for tensor in stock.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    tw.optimize(switched := copy.deepcopy(stock))
    x = image(3, 8, 6, 7).to(hardware.home, memory_format=memory_format)
    results = []
    for model in switched, stock:
        tilewave.precompile(gradients, model, x)
        launches.clear()
        y, first = gradients(model, x)
        assert len(launches) == (2 if model is switched else 0)
        (dx,) = torch.autograd.grad(model(x.requires_grad_()).pow(3).mean(), x, create_graph=True)
        second = torch.autograd.grad(dx.square().sum(), [x, *model.parameters()])
        results.append((y, [each.contiguous() for each in (*first, *second)], model.state_dict()))
    assert_same(*results)


def llama_norm():
    norm = pytest.importorskip("transformers.models.llama.modeling_llama").LlamaRMSNorm(64, eps=0.1)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    return norm


def test_a_spelled_out_rms_norm_is_one_launch_and_its_input_may_change(hardware, launches):
    stock = llama_norm().to(hardware.home, torch.bfloat16)
    report = tw.optimize(switched := copy.deepcopy(stock))
    x = torch.randn(2, 5, 64).to(hardware.home, torch.bfloat16).requires_grad_()

    def step(model):
        y = model(hidden := x * 2)
        hidden += 1
        return y, *torch.autograd.grad(y.float().sum(), [x, model.weight])

    tilewave.precompile(step, switched)
    launches.clear()
    results = step(switched)
    assert len(launches) == 2
    assert report.switched == {"": "rms_norm"}
    for result, expected in zip(results, step(stock), strict=True):
        assert (result.dtype, result.stride()) == (expected.dtype, expected.stride())
        assert (result - expected).float().norm() < 2**-7 * expected.float().norm()


@pytest.mark.parametrize("change", ["types", "strides", "formula"])
def test_a_norm_that_only_resembles_llamas_is_left(change, launches):
    stock = llama_norm()

    class Shifted(type(stock)):
        def forward(self, x):
            scale = torch.rsqrt(x.to(torch.float32).pow(2).mean(-1, keepdim=True)) + self.variance_epsilon
            return self.weight * (x * scale).to(x.dtype)

    stock, x = Shifted(64) if change == "formula" else stock, torch.randn(2, 5, 64)
    x = {"types": x.bfloat16(), "strides": x.transpose(0, 1)}.get(change, x)
    tw.optimize(switched := copy.deepcopy(stock))
    torch.testing.assert_close(switched(x), stock(x), rtol=0, atol=0, check_stride=True)
    assert not launches


def test_padded_average_pooling_has_the_cpus_gradient(hardware):
    """On a GPU, PyTorch 2.11's own is wrong for channels-last images."""
    stock, switched = pair(lambda: nn.AvgPool2d((2, 3), padding=1, count_include_pad=False))
    x = image(3, 8, 6, 7).to(hardware.home, memory_format=torch.channels_last)
    tilewave.precompile(gradients, switched, x)
    torch.testing.assert_close(gradients(switched, x), gradients(stock, x.cpu()), check_device=False)


GAIN = 1


class Gained(nn.Linear):
    def forward(self, x, *, shift=1):
        return F.relu(F.linear(x, self.weight)) * abs(GAIN) + shift


def test_a_forward_follows_its_globals_and_patches(monkeypatch, launches):
    (stock, switched), x = pair(lambda: Gained(6, 4)), image()
    patches = [(globals(), "GAIN", -3), (vars(F), "relu", torch.tanh), (vars(F), "linear", lambda x, w: x)]
    for patch in patches:
        switched(x)
        monkeypatch.setitem(*patch)
        assert_same(switched(x), stock(x))
    monkeypatch.setattr(Gained, "forward", lambda self, x: -x)
    assert_same(switched(x), -x)
    assert len(launches) == 5


def test_a_cumulative_average_stays_right():
    stock, switched = (model.train() for model in pair(lambda: nn.BatchNorm2d(3, momentum=None)))
    for step in range(4):
        assert_same((switched(image() + step), switched.state_dict()), (stock(image() + step), stock.state_dict()))


def lbfgs(model, x):
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
    optimizer.step(lambda: (optimizer.zero_grad(), (loss := model(x).square().sum()).backward(), loss)[-1])
    return model.state_dict()


def resumed_fused_adam(model, x):
    stock = pair()[0]
    optimizers = [torch.optim.Adam(module.parameters(), 1e-2, fused=True) for module in (stock, model)]
    for module, optimizer in zip((stock, model), optimizers, strict=True):
        optimizer.load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
        module(x).square().sum().backward()
        optimizer.step()
    return model.state_dict()


def hooked(model, x):
    seen = []
    model.conv.register_forward_pre_hook(lambda module, args: args[0] * 2)
    model.conv.register_forward_hook(lambda module, args, y: -y)
    model.up.register_full_backward_hook(lambda module, dx, dy: seen.append(dx))
    with nn.modules.module.register_module_forward_hook(lambda module, args, y: seen.append(y.clone())):
        return gradients(model, x), seen


def dual(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))))


def twice(model, x):
    (dx,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), list(model.parameters()))


def frozen_then_overwritten(model, x):
    """A frozen linear layer does not keep its input."""
    rows = image(2, 128).requires_grad_().clone()
    y = model.head.requires_grad_(False)(rows)
    rows.zero_()
    return y.sum().backward(), y


def clone_of_dict(model, x):
    replica = model.conv._replicate_for_data_parallel()
    replica.weight, replica.bias = model.conv.weight * 2, None
    return replica(x)


def misaligned(model, x):
    bias = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1)
    model.conv.bias.data = bias.copy_(model.conv.bias.data)
    return model(x), gradients(model, image(8, 3, 6, 6))


def restrided_in_between(model, x):
    gradients(model, x)
    y = model(x.requires_grad_())
    model.conv.weight.data = model.conv.weight.data.transpose(0, 3).contiguous().transpose(0, 3)
    model.head.weight.data = model.head.weight.data.t().contiguous().t()
    return torch.autograd.grad(y.sum(), x)


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result * 2 if function is F.conv2d else result


class DoublingMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        return result * 2 if function is F.linear else result


def within(context, run=lambda model, x: model(x)):
    def use(model, x):
        with context():
            return run(model, x)

    return use


def after(change):
    return lambda model, x: (model(x), change(model), model(x), gradients(model, x))[2:]


def flops(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return counter.get_total_flops()


def onnx_operators(model, x):
    torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
    return [list(node.op_type.encode()) for node in onnx.load_from_string(file.getvalue()).graph.node]


def own_conv_forward(model):
    model.conv._conv_forward = lambda x, w, bias: F.conv2d(x.flip(2), w, bias)


script = getattr(torch.jit, "script", torch.jit._script.script)
trace = getattr(torch.jit, "trace", torch.jit._trace.trace)

USES = {
    "safetensors": lambda model, x: safetensors.torch.load(safetensors.torch.save(model.state_dict())),
    "parameters_to_vector": lambda model, x: nn.utils.parameters_to_vector(model.parameters()),
    "LBFGS": lbfgs,
    "resumed fused Adam": resumed_fused_adam,
    "hooks": hooked,
    "pruning": after(lambda model: prune.l1_unstructured(model.conv, "weight", 0.5)),
    "weight_norm": after(lambda model: parametrizations.weight_norm(model.head)),
    "spectral_norm": after(lambda model: parametrizations.spectral_norm(model.conv.train())),
    "copy of a parametrized layer": lambda model, x: copy.deepcopy(parametrizations.weight_norm(model.conv))(x),
    "share_memory": after(lambda model: model.share_memory()),
    "no bias": after(lambda model: setattr(model.conv, "bias", None)),
    "new bias": after(lambda model: setattr(model.conv, "bias", nn.Parameter(torch.ones(4)))),
    "new padding": lambda model, x: (model(x), setattr(model.conv, "padding", [1, 2]), model.conv(x)),
    "padding mode": after(lambda model: setattr(model.conv, "padding_mode", "circular")),
    "own _conv_forward": after(own_conv_forward),
    "no statistics": after(lambda model: [setattr(model.norm, f"running_{name}", None) for name in ("mean", "var")]),
    "load_state_dict": after(lambda model: model.load_state_dict(Net().state_dict(), assign=True)),
    "training": after(lambda model: model.train()),
    "float64": lambda model, x: model.double()(x.double()),
    "complex": lambda model, x: model.conv.to(torch.cfloat)(x.cfloat()),
    "meta": lambda model, x: model.to("meta")(x.to("meta")).shape,
    "no batch axis": lambda model, x: model.conv(x[0]),
    "empty batch": lambda model, x: gradients(model.conv, x[:0]),
    "keyword": lambda model, x: model.conv(input=x),
    "sparse": lambda model, x: model.head(image(2, 128).to_sparse()),
    "nested": lambda model, x: model.head(torch.nested.nested_tensor([image(2, 128), image(3, 128)])).unbind(),
    "misaligned": misaligned,
    "negated view": lambda model, x: (model(x), model(torch._neg_view(x))),
    "weights restrided before the backward pass": restrided_in_between,
    "subclass": lambda model, x: model(x.as_subclass(Doubling)).as_subclass(torch.Tensor),
    "function mode": within(DoublingMode),
    "dispatch mode": flops,
    "default device": within(lambda: torch.device("meta")),
    "inference mode": within(torch.inference_mode),
    "saved tensor hooks": within(torch.autograd.graph.save_on_cpu, gradients),
    "checkpoint": lambda model, x: gradients(model, x, lambda x: checkpoint(model, x, use_reentrant=False)),
    "frozen layer": frozen_then_overwritten,
    "double backward": twice,
    "batched gradients": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "forward mode": dual,
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "jacrev": lambda model, x: torch.func.jacrev(model)(x),
    "vmap": lambda model, x: torch.func.vmap(model)(x[:, None]),
    "functional_call": lambda model, x: torch.func.functional_call(model, Net().state_dict(), x),
    "clone of __dict__": clone_of_dict,
    "shallow copy": lambda model, x: (setattr(twin := copy.copy(model.conv), "stride", (2, 2)), twin(x)),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "script": lambda model, x: script(model)(x),
    "trace": lambda model, x: trace(model, x)(-x),
    "onnx": onnx_operators,
    "export": lambda model, x: (
        (program := torch.export.export(model, (x,)).module())(-x) + program.code.count("tilewave")
    ),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="eager")(x),
}


@pytest.mark.parametrize("use", USES)
def test_what_worked_before_gives_the_same(use):
    results = []
    for model in pair():
        torch.manual_seed(0)
        results.append(USES[use](model, image()))
    assert_same(results[1], results[0])


def test_a_graph_break_compiles_none_of_our_frames():
    stock, switched = pair()
    graphs = []
    for model in stock, switched:
        model.conv.register_forward_hook(lambda *_: torch._dynamo.graph_break())
        torch.compiler.reset()
        graphs.append([])
        result = torch.compile(model, backend=lambda graph, _: graphs[-1].append(graph) or graph)(image())
    assert_same(result, stock(image()))
    assert len(graphs[0]) == len(graphs[1])


def test_autocast(launches):
    stock, switched = pair()
    results = [gradients(model, image(), torch.autocast("cpu")(model)) for model in (switched, stock)]
    torch.testing.assert_close(*results, rtol=2**-4, atol=2**-3, check_stride=True)
    assert len(launches) == 11


@pytest.mark.parametrize("x", [image(2, 5, 6, 6), image(2, 3, 1, 1), image().double(), None])
def test_bad_input_gets_pytorchs_own_error(x):
    errors = []
    for model in pair():
        with pytest.raises((RuntimeError, TypeError)) as caught:
            model(x)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


def test_copies_are_switched_and_independent(launches):
    stock, switched = pair()
    twins = copy.deepcopy(switched), pickle.loads(pickle.dumps(switched))
    alive = weakref.ref(switched.conv)
    gc.disable()
    del switched
    gc.enable()
    assert alive() is None
    for twin in twins:
        assert_same(twin(image()), stock(image()))
    assert len(launches) == 8


def test_a_model_that_the_last_release_pickled_opens():
    model = torch.load(Path(__file__).with_name("optimized_by_0.1.pt"), weights_only=False)
    stock = nn.Sequential(nn.Conv1d(1, 2, 2), nn.ReLU(), nn.ConvTranspose1d(2, 1, 2))
    stock.load_state_dict(model.state_dict())
    torch.testing.assert_close(model(image(2, 1, 5)), stock(image(2, 1, 5)))


def test_channels_last_is_pytorchs_and_restore_undoes_everything(launches):
    stock, switched = pair(lambda: nn.ModuleList([Net(), nn.Conv1d(2, 2, 3), nn.Conv2d(4, 4, 1)]))
    tw.optimize(switched, channels_last=True)
    assert_same(switched.state_dict(), copy.deepcopy(stock).to(memory_format=torch.channels_last).state_dict())
    tw.restore(switched)
    assert_same(switched.state_dict(), stock.state_dict())
    assert_same(switched[0](image()), stock[0](image()))
    torch.save(switched, file := io.BytesIO())
    assert not launches
    assert b"tilewave" not in file.getvalue()


def scaled(x, weight):
    return F.conv2d(x, weight * 2, padding="same")


class Functional(nn.Module):
    """Calls functions, through a helper and a method, and has a child with PyTorch's own fast path."""

    def __init__(self):
        super().__init__()
        self.conv, self.attention = nn.Conv2d(3, 4, 3), nn.MultiheadAttention(6, 2, batch_first=True)

    def project(self, x):
        return F.linear(input=x, weight=self.attention.out_proj.weight)

    def forward(self, x):
        x = self.project(scaled(x, self.conv.weight))[0]
        return self.attention(x, x, x)[0]


class Causal(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (2, 0)))


def test_functions_and_subclasses_are_taken(launches):
    for make, x in (Functional, image()), (lambda: Causal(3, 4, 3), image(2, 3, 6)):
        stock, switched = pair(make)
        with torch.no_grad():
            assert_same(switched(x), stock(x))
    assert launches == ["conv", "gemm", "conv"]


def test_the_report_names_only_what_calls_us():
    own = type("Own", (nn.Linear,), {"forward": lambda self, x: x @ self.weight})
    model = nn.Sequential(Functional(), own(6, 6), nn.LazyLinear(2), nn.Linear(2, 2, device="meta"))
    report = tw.optimize(model)
    assert "never calls it" in report.left["0.attention.out_proj"]
    assert "calls no function" in report.left["1"]
    assert "lazy" in report.left["2"]
    assert "meta" in report.left["3"]
    model[:3](image())
    assert report.switched == {"0": "conv2d, linear", "2": "Linear"}
    assert "0.conv is left: Conv2d, as no call has reached it" in str(report)


def test_a_captured_model_follows_load_state_dict(cuda):
    stock, switched = (model.cuda().half().requires_grad_(False) for model in pair())
    x, graph, other = image().cuda().half(), torch.cuda.CUDAGraph(), Net()
    switched(x)
    with torch.cuda.graph(graph):
        y = switched(x)
    other.norm.running_var.fill_(4)
    for model in stock, switched:
        model.load_state_dict(other.state_dict())
    graph.replay()
    torch.testing.assert_close(y, stock(x), rtol=2**-7, atol=2**-7)


def test_a_gpu_model_is_right_while_it_compiles_and_after(cuda, launches):
    stock, switched = (model.cuda().half() for model in pair())
    x = image(5, 3, 6, 6).cuda().half()
    for _ in range(2):
        launches.clear()
        torch.testing.assert_close(gradients(switched, x), gradients(stock, x), rtol=2**-5, atol=2**-4)
        count = len(launches)
        tilewave.precompile(gradients, switched, x)
    assert count == 11
