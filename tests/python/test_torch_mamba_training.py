"""Training through the drop-ins for mamba-ssm and causal-conv1d, and through switched mixers."""

import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tilewave.torch as tw
from test_ssd_backward import assert_gradients, autograd, convolution, scan

SEQ_IDX = torch.tensor([[0] * 2 + [1] * 4 + [2] * 3, [0] * 9])


def gated_norm(x, weight, z, norm_before_gate, size=16, bias=0):
    before, after = (1, F.silu(z)) if norm_before_gate else (F.silu(z), 1)
    return (F.rms_norm((x * before).unflatten(-1, (-1, size)), (size,), eps=1e-6).flatten(-2) * weight + bias) * after


def layer(zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, initial_states, outproj_weight, outproj_bias, **options):
    """For 4 heads of 8, in 2 groups with a state of 4."""
    mlp, z, xbc, dt = zxbcdt.split([zxbcdt.shape[2] - 84, 32, 48, 4], -1)
    x, B, C = convolution(xbc, conv1d_weight, conv1d_bias)[0].split([32, 8, 8], -1)
    y, state = scan(
        x.unflatten(2, (4, 8)), dt, A, B.unflatten(2, (2, 4)), C.unflatten(2, (2, 4)), D, dt_bias, initial_states
    )
    weight = options.get("rmsnorm_weight")
    y = y.flatten(2) * F.silu(z) if weight is None else gated_norm(y.flatten(2), weight, z, options["norm_before_gate"])
    gate, values = mlp.tensor_split(2, -1)
    return F.linear(torch.cat([F.silu(gate) * values, y], -1), outproj_weight, outproj_bias), state


def by_sequence(function, tokens):
    def run(initial_states, **tensors):
        rows = []
        for row, offsets in enumerate([(0, 2, 6, 9), (0, 9)]):
            parts = [
                function(
                    **tensors | {tokens: tensors[tokens][row : row + 1, start:end]},
                    initial_states=initial_states[row : row + 1] * (start == 0),
                )
                for start, end in itertools.pairwise(offsets)
            ]
            rows.append((torch.cat([y for y, _ in parts], 1), parts[-1][1]))
        return tuple(map(torch.cat, zip(*rows, strict=True)))

    return run


def check(ours, plain, shapes, home="cpu"):
    torch.manual_seed(0)
    tensors = {name: torch.randn(shape) for name, shape in shapes.items()}
    tensors |= {"A": -tensors["A"].abs()} if "A" in tensors else {}
    leaves = {name: tensor.to(home).requires_grad_() for name, tensor in tensors.items()}
    results = ours(**leaves)
    torch.testing.assert_close(results, plain(**tensors), rtol=1e-4, atol=1e-4, check_device=False)
    cotangents = [torch.randn(result.shape).to(result) for result in results]
    found = torch.autograd.grad(results, list(leaves.values()), cotangents)
    assert_gradients(dict(zip(leaves, found, strict=True)), autograd(plain, tensors, cotangents))


@pytest.mark.parametrize(
    ("norm", "mlp", "is_packed"),
    [("first", 0, False), ("last", 0, True), ("last", 6, False), (None, 0, True)],
)
def test_the_whole_layer(hardware, norm, mlp, is_packed):
    shapes = {"zxbcdt": (2, 9, 84 + mlp), "conv1d_weight": (48, 4), "conv1d_bias": 48, "dt_bias": 4, "A": 4, "D": 4}
    shapes |= {"initial_states": (2, 4, 8, 4), "outproj_weight": (5, 32 + mlp // 2), "outproj_bias": 5}
    settings = {"headdim": 8, "ngroups": 2, "norm_before_gate": norm == "first", "return_final_states": True}
    settings["seq_idx"] = SEQ_IDX.to(hardware.home) if is_packed else None

    def plain(**tensors):
        return layer(**tensors, **settings)

    check(
        lambda **tensors: tw.mamba_split_conv1d_scan_combined(**tensors, chunk_size=64, **settings),
        by_sequence(plain, "zxbcdt") if is_packed else plain,
        shapes | ({"rmsnorm_weight": 32} if norm else {}),
        hardware.home,
    )


@pytest.mark.parametrize("is_packed", [False, True])
def test_causal_conv1d_fn(is_packed):
    def ours(x, **tensors):
        settings = {"seq_idx": SEQ_IDX if is_packed else None, "return_final_states": True, "activation": "silu"}
        y, states = tw.causal_conv1d_fn(x.mT.contiguous(), **tensors, **settings)
        return y.mT, states

    shapes = {"x": (2, 9, 6), "weight": (6, 4), "bias": 6, "initial_states": (2, 6, 3)}
    check(ours, by_sequence(convolution, "x") if is_packed else convolution, shapes)


@pytest.mark.parametrize("seen", [None, torch.tensor([7, 2])], ids=["shifting", "circular"])
def test_causal_conv1d_update(seen):
    x, weight, pool = torch.randn(2, 6, 2), torch.randn(6, 3), torch.randn(4, 6, 5)
    oldest = 0 if seen is None else 7
    y, state = convolution(x[:1].mT, weight, initial_states=pool[3:].roll(-oldest, 2))
    expected = torch.cat([y.mT, y.mT * 0]), torch.cat([pool[:3], state.roll(oldest and oldest + 2, 2)])
    found = tw.causal_conv1d_update(x, pool, weight, None, "silu", seen, torch.tensor([3, -1]))
    torch.testing.assert_close((found, pool), expected)


@pytest.mark.parametrize(("norm_before_gate", "size"), [(False, 16), (True, 32)])
def test_rmsnorm_fn(norm_before_gate, size):
    check(
        lambda **tensors: (tw.rmsnorm_fn(**tensors, group_size=size, norm_before_gate=norm_before_gate),),
        lambda **tensors: (gated_norm(**tensors, size=size, norm_before_gate=norm_before_gate),),
        {"x": (2, 3, 32), "z": (2, 3, 32), "weight": 32, "bias": 32},
    )


@pytest.fixture
def models():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_heads": 4, "head_dim": 16, "state_size": 16, "n_groups": 2, "chunk_size": 16}
    config = transformers.Mamba2Config(vocab_size=20, num_hidden_layers=2, use_cache=False, **sizes)
    stock = transformers.Mamba2ForCausalLM(config).train()
    switched = copy.deepcopy(stock)
    tw.optimize(switched)
    return stock, switched


def operators_of(function):
    with torch.profiler.profile() as profile:
        result = function()
    return result, {event.name for event in profile.events()}


def test_a_switched_model_trains_with_the_stock_models_losses(models):
    tokens = (torch.arange(60) * torch.tensor([[3], [7]])) % 20

    def train(model, steps):
        optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
        for _ in range(steps):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    stock, switched = (list(train(model, 50)) for model in models)
    assert switched == pytest.approx(stock, rel=1e-3)
    assert stock[-1] < stock[0] / 2
    assert "tilewave::mamba_layer_backward" in operators_of(lambda: list(train(models[1], 1)))[1]


def with_hook(mixer, x):
    mixer.out_proj.register_forward_hook(lambda module, inputs, output: 2 * output)
    return mixer(x)


def under_autocast(mixer, x):
    with torch.autocast("cpu"):
        return mixer(x).float()


USES = {
    "padding": lambda mixer, x: mixer(x, attention_mask=(torch.arange(11) > 2).expand(2, 11)),
    "a hook": with_hook,
    "autocast": under_autocast,
    "compiled": lambda mixer, x: torch.compile(mixer, fullgraph=True, backend="aot_eager")(x),
}


@pytest.mark.parametrize("use", USES)
def test_a_switched_mixer_has_the_stock_ones_gradients(models, use):
    stock, switched = (model.backbone.layers[0].mixer for model in models)
    nn.init.normal_(stock.conv1d.bias)
    switched.load_state_dict(stock.state_dict())
    x, dy = torch.randn(2, 2, 11, 32)
    expected = torch.autograd.grad(stock(x) if use == "compiled" else USES[use](stock, x), stock.parameters(), dy)
    found, operators = operators_of(lambda: torch.autograd.grad(USES[use](switched, x), switched.parameters(), dy))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours - theirs).norm() <= (0.05 if use == "autocast" else 1e-4) * theirs.norm()
    assert {"tilewave::ssd_backward", "tilewave::mamba_layer_backward"} & operators


class NormOfAllGroups(nn.Module):
    """As transformers 5.17's Mamba-2 has it, and Bamba."""

    def __init__(self):
        super().__init__()
        self.weight, self.variance_epsilon = nn.Parameter(torch.ones(64)), 1e-5

    def forward(self, y, z):
        return nn.functional.rms_norm(y * nn.functional.silu(z), (64,), self.weight, self.variance_epsilon)


def test_a_switched_mixer_keeps_a_norm_that_spans_its_groups(models):
    stock, switched = (model.backbone.layers[0].mixer for model in models)
    stock.norm, switched.norm = NormOfAllGroups(), NormOfAllGroups()
    x = torch.randn(2, 11, 32)
    torch.testing.assert_close(switched(x), stock(x))


def test_a_switched_mixer_keeps_packed_sequences_apart(models):
    stock, switched = (model.backbone.layers[0].mixer for model in models)
    x = torch.randn(1, 11, 32)
    found = switched(x, seq_idx=torch.tensor([[0] * 4 + [1] * 7]))
    torch.testing.assert_close(found, torch.cat([stock(x[:, :4]), stock(x[:, 4:])], 1))


causal_conv1d_update = mamba_chunk_scan_combined = None  # as mamba-ssm has the first, without causal-conv1d


class NamesKernels(nn.Module):
    """Calls kernels by mamba-ssm's names, from a forward and a step."""

    def __init__(self):
        super().__init__()
        self.conv1d = nn.Conv1d(4, 4, 3, groups=4)
        self.A_log, self.dt_bias, self.D = (nn.Parameter(torch.zeros(1)) for _ in range(3))

    def forward(self, x, state=None):
        if state is not None:
            return self.step(x, state)
        return mamba_chunk_scan_combined(x, x[..., 0], -self.A_log.exp(), x, x, 64)

    def step(self, x, state):
        return causal_conv1d_update(x, state, self.conv1d.weight[:, 0], self.conv1d.bias, None)


def test_a_mixer_with_mamba_ssms_names_is_switched_and_restored():
    mixer, x = NamesKernels(), torch.ones(1, 2, 1, 4)
    assert "" in tw.optimize(mixer).switched
    torch.testing.assert_close(mixer(x)[0, :, 0, 0], torch.tensor([4, 4 + 4 / math.e]))
    torch.testing.assert_close(mixer(x[0, 0], torch.ones(1, 4, 2)), mixer.conv1d(torch.ones(1, 4, 3))[..., 0])
    tw.restore(mixer)
    assert not {"forward", "step"} & vars(mixer).keys()
