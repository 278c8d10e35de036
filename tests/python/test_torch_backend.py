"""torch.compile(backend="tilewave"). Inductor compiles slowly, so most tests run the rest operator by operator."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tilewave
import tilewave.torch as tw
from tilewave.torch import _policy
from tilewave.torch._launch import Launcher

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **keywords):
    backend = tw.Backend(inductor=False)
    return torch.compile(function, backend=backend, fullgraph=True, **keywords), backend.report


def assert_same(result, expected, tolerance=1e-4):
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance, check_stride=True, equal_nan=True)


def gradients(model, x, forward=None):
    x = x.detach().requires_grad_()
    y = (model if forward is None else forward)(x)
    return y, torch.autograd.grad(y.float().square().sum() / 16, [x, *model.parameters()])


class Block(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(8, 8, 3, stride, 1, bias=False), nn.BatchNorm2d(8)
        self.skip = nn.Identity() if stride == 1 else nn.Conv2d(8, 8, 1, stride)
        for tensor in self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var:
            tensor.data.uniform_(0.5, 2)

    def forward(self, x):
        skipped = self.skip(x)
        y = self.norm(self.conv(x))
        y += skipped
        return y.relu_()


def network():
    head = nn.ConvTranspose2d(8, 8, 2, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8), nn.GELU()
    return nn.Sequential(Block(), Block(2), nn.MaxPool2d(2), *head)


@pytest.mark.usefixtures("takes_all")
def test_a_block_is_one_call_and_follows_later_changes(launches):
    model, x = Block().eval().requires_grad_(False), torch.randn(2, 8, 6, 6)
    run, report = compiled(model)
    assert_same(run(x), model(x))
    assert launches == ["conv"]
    assert report.fused == {"conv": "relu(((acc * t0 + t1) + t2))"}
    model.norm.running_var.data.mul_(3)
    assert_same(run(x), model(x))
    model.conv.bias = nn.Parameter(torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1).fill_(2), False)
    assert_same(run(x), model(x))


def conv(x, w):
    return F.conv2d(x, w, padding=1)


def linear(x, w):
    return F.linear(x.movedim(1, -1).contiguous(), w[:, :, 0, 0], w[0, :, 0, 1].clone())


def swiglu(x, w):
    return F.silu(F.linear(x, w[0, :, 0].repeat(1, 2))) * F.linear(x, w[1, :, 0].repeat(1, 2))


def geglu(x, w):
    up, gate = (w[row, :, 0].repeat(1, 2) for row in (0, 1))
    return F.linear(x, up, up[:, 0].cos()) * F.gelu(F.linear(x, gate, gate[:, 1].sin()))


# A function of x (2, 8, 6, 6) and w (8, 8, 3, 3), and what the report shows as fused.
POINTWISE = {
    "gelu": (lambda x, w: F.gelu(linear(x, w)), "gelu((acc + bias))"),
    "gelu written out": (lambda x, w: (y := conv(x, w)) * (1 + torch.tanh(0.8 * (y + y**3))), "acc * (tanh("),
    "hardswish": (lambda x, w: F.hardswish(conv(x, w)), "min(max((acc + 3.0), 0.0), 6.0)"),
    "leaky": (lambda x, w: -F.leaky_relu(conv(x, w), 0.2).abs(), "where(less(0.0, acc), acc, (acc * 0.2))"),
    "alpha": (lambda x, w: torch.sub(x * conv(x, w), x, alpha=-2) / x, "((acc * t0) - (t0 * -2.0)) / t0"),
    "along the last axis": (lambda x, w: conv(x, w) + x[0, 0, 0], "acc + t0"),
    "through a permute": (lambda x, w: linear(x, w).tanh().movedim(-1, 1) * w[:, :1, :1, 0], "tanh((acc + bias)) * t1"),
    "swiglu": (swiglu, "silu(acc) * gate"),
    "gated, with biases": (geglu, "(gate + gate_bias)"),
    "gate of another input": (lambda x, w: F.silu(linear(x, w)) * linear(x.cos(), w), "* t1"),
    "gate that is used again": (lambda x, w: (F.silu(linear(x, w)) * (y := linear(x, w.cos())), y), "* t1"),
    "prologue": (lambda x, w: conv((y := conv(x, w)) * y.mean((2, 3), keepdim=True).sigmoid(), w), "x * t0"),
    "prologue of a product": (lambda x, w: F.linear((x + 1).relu(), w[0, :, 0].repeat(1, 2)), "relu((a + 1.0))"),
    "work that Inductor does for nothing": (lambda x, w: (conv(x, w) * x.sigmoid()).cos(), None),
    "used twice": (lambda x, w: ((y := conv(x, w) * 2).relu(), y), "s0 = acc * 2.0; relu(s0)"),
    "no such function": (lambda x, w: F.gelu(conv(x, w).relu().cos()), "relu(acc)"),
    "zero times NaN": (lambda x, w: torch.add(conv(x, w), w[:, :1, :1, 0].sqrt(), alpha=0), None),
    "infinite bound": (lambda x, w: conv(x, w).clamp_min(-torch.inf), None),
    "broadcasts the result": (lambda x, w: conv(x[:1], w) + x, None),
    "wider type": (lambda x, w: conv(x, w) + x.double(), None),
    "mask": (lambda x, w: conv(x, w) * (w[:, :1, :1, 0] > 0), "acc * t0"),
    "masked fill": (
        lambda x, w: conv((y := conv(x, w)).masked_fill((y > 1) | ~(x <= 1), 0.3), w),
        "where(max(less(1.0, acc), ",
    ),
    "masked NaN": (
        lambda x, w: torch.where(conv(x, w) >= 0, x.sqrt().sum(0), x),
        "where(less_equal(0.0, acc), t0, t1)",
    ),
    "sum of booleans": (lambda x, w: ((y := conv(x, w)) > 0).add(y > 1).float(), None),
    "through a boolean": (lambda x, w: conv(x, w).bool().float(), None),
    "work on an operand": (
        lambda x, w: conv(conv(x, w) * (1 - (s := x.sigmoid())).mul(s).exp(), w),
        "acc * exp(((1.0 - sigmoid(",
    ),
    "writes its input": (lambda x, w: x.add_(conv(x, w)), ""),
    "reads strides": (lambda x, w: conv(x, w).relu().as_strided((4, 4), (7, 2), 3) + 1, "relu(acc)"),
    "views of one result": (lambda x, w: ((y := conv(x, w))[:, 1], y.view(2, -1), *y.split(4, 1)), None),
}


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("case", POINTWISE)
def test_pointwise_work_keeps_its_meaning(case, launches):
    (function, fused), inputs = POINTWISE[case], (torch.randn(2, 8, 6, 6), torch.randn(8, 8, 3, 3) / 8)
    run, report = compiled(function)
    ours = copy.deepcopy(inputs)
    assert_same((run(*ours), ours), (function(*inputs), inputs))
    assert launches
    assert not report.fused if fused is None else fused in report.fused.get("", ""), report


ACTIVATIONS = {
    "relu": (nn.ReLU(), "where(t0, 0.0, acc)"),
    "gelu": (nn.GELU(), "acc * gelu_slope(t0)"),
    "gelu_tanh": (nn.GELU("tanh"), "acc * (sigmoid("),
    "silu": (nn.SiLU(), "acc * "),
    "relu6": (nn.ReLU6(), "where("),
}


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("case", ACTIVATIONS)
def test_an_activations_gradient_joins_the_product_before_it(case):
    activation, fused = ACTIVATIONS[case]
    model, x = nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, 4)).double(), torch.randn(3, 5, 6).double() * 8
    run, report = compiled(model)
    assert_same(gradients(model, x, run), gradients(model, x), 1e-12)
    assert fused in report.fused.get("2", ""), report


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(6, 8, bias=False), nn.Linear(6, 8, bias=False), nn.Linear(8, 6)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_epilogue_also_stores_what_training_needs(dynamic, hardware):
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 6), Gated()).to(hardware.home)
    run, report = compiled(model, dynamic=dynamic)
    x = torch.randn(3, 5, 6, device=hardware.home)
    assert_same(gradients(model, x, run), gradients(model, x))
    assert report.fused["0"] == "s0 = acc + bias; gelu(s0)"
    assert "s0 = acc; " in report.fused["3.gate"]


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_batch_norm_has_its_statistics_from_the_convolution(dynamic, hardware, monkeypatch):
    monkeypatch.setattr(_policy, "moments_loss", lambda *call: None)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = nn.Sequential(Block(), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.SiLU()).to(hardware.home)
    run, report = compiled(twin := copy.deepcopy(model), dynamic=dynamic)
    x = torch.randn(3, 8, 12, 14, device=hardware.home)
    assert_same(gradients(twin, x, run), gradients(model, x), 1e-3)
    assert_same(twin.state_dict(), model.state_dict())
    assert ["moments" in report.fused[name] for name in ("0.conv", "1")] == [True, True]


@pytest.mark.usefixtures("takes_all")
def test_training_with_dynamic_shapes_compiles_once(launches):
    model = network().double()
    run, report = compiled(twin := copy.deepcopy(model), dynamic=True)
    for index, shape in enumerate([(3, 8, 12, 14), (5, 8, 15, 13)]):
        x = torch.randn(shape, dtype=torch.float64)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(gradients(twin, x, run), gradients(model, x), 1e-10)
    assert_same(twin.state_dict(), model.state_dict())
    assert len(launches) == 2 * 3 * 5
    assert report.switched["1.skip"] == "convolution; input gradient; filter gradient"


@pytest.mark.usefixtures("takes_all")
def test_inference_with_dynamic_shapes_fuses_as_much(launches):
    model = network().eval().requires_grad_(False)
    run, report = compiled(model, dynamic=True)
    for index, shape in enumerate([(3, 8, 12, 14), (5, 8, 15, 13)]):
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_same(run(x := torch.randn(shape)), model(x))
    assert list(report.fused) == ["0.conv", "1.conv", "6"]
    assert len(launches) == 2 * 6


@pytest.mark.usefixtures("takes_all")
def test_a_group_norm_takes_in_its_activation(launches):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU()), torch.randn(2, 8, 6, 6)
    run, report = compiled(model)
    with torch.no_grad():
        assert_same(run(x), model(x))
    assert (launches, report.fused) == (["conv", "norm"], {"1": "silu(acc)"})
    assert_same(gradients(model, x, run), gradients(model, x))
    assert "the input of its activation" in report.left["1"]


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("dynamic", [False, True])
def test_norms_and_pooling_train(dynamic, launches):
    model = nn.Sequential(Block(), Block(2), nn.MaxPool2d(3, 2, 1), nn.GroupNorm(4, 8))
    run, report = compiled(twin := copy.deepcopy(model), dynamic=dynamic)
    x = torch.randn(3, 8, 12, 14)
    assert_same(gradients(twin, x, run), gradients(model, x), 1e-3)
    assert_same(twin.state_dict(), model.state_dict())
    assert [launches.count(name) for name in ("norm", "norm_backward", "pool", "pool_backward")] == [3, 3, 1, 1]
    assert report.fused["0.norm"] == "relu((acc + t0))"


@pytest.mark.usefixtures("takes_all")
def test_autocast_and_checkpoints(launches):
    model, x = nn.Sequential(nn.Conv1d(8, 8, 3), nn.SiLU(), nn.Linear(4, 8), nn.Tanh()), torch.randn(2, 8, 6)

    def forward(x):
        with torch.autocast("cpu"):
            return checkpoint(model, x, use_reentrant=False)

    assert_same(gradients(model, x, compiled(forward)[0]), gradients(model, x, forward), 2**-5)
    assert launches.count("conv") == 2


class Attends(nn.Module):
    """Four heads of queries on two of keys, which are repeated unless it is causal."""

    def __init__(self, is_causal):
        super().__init__()
        self.qkv, self.is_causal = nn.Linear(8, 8 * 64), is_causal

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (8, 64)).transpose(1, 2).split([4, 2, 2], 1)
        if self.is_causal:
            return F.scaled_dot_product_attention(q[:, :, 3:], k, v, is_causal=True, scale=0.2, enable_gqa=True)
        k, v = (each[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for each in (k, v))
        return F.scaled_dot_product_attention(q, k, v, x[:, None, None, :, 0].detach() > -1)


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("route", ["compiled", "eager"])
def test_attention_is_taken_by_both_routes(route, is_causal, hardware, launches):
    stock = Attends(is_causal).to(hardware.home, hardware.dtypes[0])
    model, x = copy.deepcopy(stock), torch.randn(2, 24, 8).to(hardware.home, hardware.dtypes[0])
    run, report = compiled(model, dynamic=is_causal) if route == "compiled" else (model, tw.optimize(model))
    tolerance = 2**-6 if x.is_cuda else 1e-4
    with torch.no_grad():
        tilewave.precompile(run, x)
        assert_same(run(x), stock(x), tolerance)
    tilewave.precompile(run, x)
    launches.clear()
    assert_same(gradients(model, x, run), gradients(stock, x), tolerance)
    assert [name for name in launches if name != "gemm"] == ["attention", "attention_backward"], report
    assert "attention" in report.switched[""]


@pytest.mark.usefixtures("takes_all")
@pytest.mark.parametrize("fill", [None, -65504])
def test_a_mask_of_booleans_reaches_attention_as_such(fill, hardware, monkeypatch):
    def attend(q, keeps):
        mask = keeps if fill is None else torch.where(keeps, 0, fill).to(q.dtype)
        return F.scaled_dot_product_attention(q, q, q, mask)

    seen, launch = [], Launcher.__call__
    monkeypatch.setattr(Launcher, "__call__", lambda self, *tensors: seen.append(tensors[3]) or launch(self, *tensors))
    q, keeps = torch.randn(2, 2, 21, 64).to(hardware.home, hardware.dtypes[0]), torch.ones(21, 21).tril().bool()
    assert_same(compiled(attend)[0](q, keeps := keeps.to(q.device)), attend(q, keeps), 2**-8 if q.is_cuda else 1e-4)
    assert (seen[0].dtype is torch.bool) == (fill is None)


def test_what_we_lose_stays_with_pytorch(launches):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3, groups=8), nn.Linear(4, 4)), torch.randn(2, 8, 6, 6)
    run, report = compiled(model)
    tw.optimize(switched := copy.deepcopy(model))
    for results in gradients(model, x, run), gradients(switched, x):
        assert_same(results, gradients(model, x))
    assert launches == ["conv", "conv_transpose"] * 2
    assert report.left == {
        "0": "filter gradient, as PyTorch is faster for a filter gradient with narrow groups",
        "1": "product, as PyTorch is faster for a small product",
    }


@pytest.mark.parametrize("verdict", [None, "PyTorch won"])
def test_an_unfitted_card_races_each_problem_once(verdict, monkeypatch, launches):
    races = []
    monkeypatch.setattr("tilewave.torch._compiler.take._races", {})
    monkeypatch.setattr(_policy, "FITTED", ())
    monkeypatch.setattr(
        _policy, "race", lambda _, ours, theirs: races.append(assert_same(ours()[0].contiguous(), theirs())) or verdict
    )
    x, w = torch.randn(2, 8, 6, 6), torch.randn(8, 8, 3, 3)
    assert_same(
        compiled(lambda x, w: conv(x, w).cos() + conv(x + 1, w).cos())[0](x, w), conv(x, w).cos() + conv(x + 1, w).cos()
    )
    assert (len(races), len(launches)) == (1, 1 if verdict else 3)


@pytest.mark.usefixtures("takes_all")
def test_through_inductor_by_name(hardware, launches):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.SiLU(), nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
    model.to(hardware.home, hardware.dtypes[0])
    x = torch.randn(2, 8, 6, 6).to(hardware.home, hardware.dtypes[0])
    run = torch.compile(twin := copy.deepcopy(model), backend="tilewave", mode="reduce-overhead" if x.is_cuda else None)
    for step in range(3):  # CUDA graphs warm up, record and replay
        torch.compiler.cudagraph_mark_step_begin()
        assert_same(gradients(twin, x + step, run), gradients(model, x + step), 2**-6 if x.is_cuda else 1e-4)
        assert_same(twin.state_dict(), model.state_dict(), 2**-9 if x.is_cuda else 1e-4)
    assert set(launches) == {"conv", "conv_transpose", "conv_filter_gradient", "norm", "norm_backward"}
    assert tw.backend.report.fused["3"] == "relu(acc)"


@pytest.mark.usefixtures("takes_all")
def test_fuse_compiles_in_place(hardware, launches):
    stock = nn.Sequential(Block(), Block(2)).to(hardware.home, hardware.dtypes[0]).eval().requires_grad_(False)
    x = torch.randn(2, 8, 6, 6).to(hardware.home, hardware.dtypes[0])
    report = tw.optimize(model := copy.deepcopy(stock), fuse=True)
    assert_same(model(x), stock(x), 2**-6 if x.is_cuda else 1e-4)
    assert (list(report.fused), len(launches), report.left) == (["0.conv", "1.conv"], 3, {})
    assert_same(torch.func.vmap(model)(x[None]), torch.func.vmap(stock)(x[None]), 0)
    tw.restore(model)
    assert_same(model(x), stock(x), 0)
    assert len(launches) == 3
