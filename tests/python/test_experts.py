"""Whole mixtures of experts, their gradients, and transformers' hook."""

import pytest
import torch

import tilewave
import tilewave.torch
from support import assert_exact, wide
from test_quantised import checkpoint

EXPERTS, WIDTH, HIDDEN = 5, 128, 64


def by_loops(x, choices, weights, up, down, gate, activation):
    result = torch.zeros(x.shape, dtype=torch.float64)
    for expert in range(EXPERTS):
        y = activation(wide(x) @ gate[expert], wide(x) @ up[expert]) @ down[expert]
        result += y * (wide(weights) * (choices.cpu() == expert)).sum(1, keepdim=True)
    return result


def swiglu(gate, up):
    return torch.nn.functional.silu(gate) * up


def random(target, *shape, dtype=torch.bfloat16):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + shape[-1]))
    return values.to(target.home, dtype)


def relative_error(result, expected):
    return ((wide(result) - expected).norm() / expected.norm()).item()


def test_routing_agrees_with_topk(hardware):
    logits = random(hardware, 37, 60, dtype=torch.float32)
    choices, weights = tilewave.route(logits, 4, renormalize=True)
    expected = logits.softmax(-1).topk(4)
    assert torch.equal(choices.long(), expected.indices)
    torch.testing.assert_close(weights, expected.values / expected.values.sum(-1, keepdim=True))
    logits[0], logits[1, :58] = 1, torch.nan
    assert tilewave.route(logits, 3)[0][0].tolist() == [0, 1, 2]
    assert sorted(tilewave.route(logits, 3)[0][1].tolist()) == [0, 58, 59]


@pytest.mark.parametrize("dealt", ["at random", "to one", "some to none"])
def test_a_layer(target, dealt):
    x, both, down = (
        random(target, 45, WIDTH),
        random(target, EXPERTS, 2 * HIDDEN, WIDTH).mT / 8,
        random(target, EXPERTS, WIDTH, HIDDEN).mT,
    )
    choices, weights = tilewave.route(random(target, 45, EXPERTS), 2)
    choices = {"at random": choices, "to one": choices * 0 + 3, "some to none": choices * 2 - 1}[dealt]
    gate, up = both.chunk(2, -1)
    result = tilewave.experts(x, choices, weights, up, down, gate=gate, device=target.device)
    assert relative_error(result, by_loops(x, choices, weights, wide(up), wide(down), wide(gate), swiglu)) < 2**-8


def test_a_layer_of_packed_weights(hardware):
    stored, meant = zip(
        *(checkpoint("awq", 4, *shape, 64, experts=(EXPERTS,)) for shape in [(WIDTH, 2 * HIDDEN), (HIDDEN, WIDTH)]),
        strict=True,
    )
    both, down = (tilewave.pack_weights("awq", *each, dtype=torch.bfloat16).to(hardware.home) for each in stored)
    x, (gate, up) = random(hardware, 45, WIDTH) / 8, both.halves()
    choices, weights = tilewave.route(random(hardware, 45, EXPERTS), 2)
    expected = by_loops(x, choices, weights, meant[0][..., HIDDEN:], meant[1], meant[0][..., :HIDDEN], swiglu)
    assert relative_error(tilewave.experts(x, choices, weights, up, down, gate=gate), expected) < 2**-8


def test_each_expert_has_its_own_act_order(hardware):
    (codes, scales, zeros, groups), _ = checkpoint("gptq", 4, WIDTH, HIDDEN, 32, act_order=True, experts=(3,))
    groups = torch.stack([groups, groups.flip(0), groups.sort().values])
    packed = tilewave.pack_weights("gptq", codes, scales, zeros, groups).to(hardware.home)
    a, offsets = hardware.integers(9, WIDTH), torch.tensor([0, 4, 6, 9], device=hardware.home)
    alone = [tilewave.pack_weights("gptq", *each) for each in zip(codes, scales, zeros, groups, strict=True)]
    expected = [tilewave.gemm(rows, own) for rows, own in zip(a.cpu().split([4, 2, 3]), alone, strict=True)]
    assert torch.equal(tilewave.gemm(a, packed, group_offsets=offsets).cpu(), torch.cat(expected))


def test_a_layer_in_fp8(hardware):
    x, both = random(hardware, 45, WIDTH), random(hardware, 2, EXPERTS, HIDDEN, WIDTH) / 8
    matrices = *both, random(hardware, EXPERTS, WIDTH, HIDDEN)
    gate, up, down = ([each.mT for each in tilewave.quantize(matrix, (128, 128))] for matrix in matrices)
    choices, weights = tilewave.route(random(hardware, 45, EXPERTS), 2)
    scales = {"gate_scales": gate[1], "up_scales": up[1], "down_scales": down[1]}
    result = tilewave.experts(x, choices, weights, up[0], down[0], gate=gate[0], **scales)
    meant = (wide(codes) * wide(scale) for codes, scale in (up, down, gate))
    assert relative_error(result, by_loops(x, choices, weights, *meant, swiglu)) < 2**-4  # e4m3's rounding


def test_a_graph_follows_new_routing(cuda):
    x, logits = random(cuda, 45, WIDTH), random(cuda, 45, EXPERTS)
    up, down = random(cuda, EXPERTS, WIDTH, HIDDEN), random(cuda, EXPERTS, HIDDEN, WIDTH)

    def layer():
        return tilewave.experts(x, *tilewave.route(logits, 2), up, down)

    layer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layer()
    logits.neg_()
    graph.replay()
    assert torch.equal(result, layer())


@pytest.mark.parametrize("is_transposed", [False, True])
def test_both_gradients(hardware, is_transposed):
    a, dy = hardware.integers(200, 72, dtype=torch.bfloat16), hardware.integers(200, 136, dtype=torch.bfloat16)
    b = hardware.integers(4, 136, 72, dtype=torch.bfloat16).mT
    a, b = a.requires_grad_(), (b if is_transposed else b.contiguous()).requires_grad_()
    offsets = torch.tensor([0, 3, 3, 150, 200], device=hardware.home)
    ours = torch.autograd.grad(tilewave.torch.grouped_mm(a, b, offsets), (a, b), dy)
    inputs = wide(a).requires_grad_(), wide(b).requires_grad_()
    product = torch.cat([rows @ own for rows, own in zip(inputs[0].split([3, 0, 147, 50]), inputs[1], strict=True)])
    for result, expected in zip(ours, torch.autograd.grad(product, inputs, wide(dy)), strict=True):
        assert_exact(result, expected)
    assert ours[1].stride() == b.stride()


def test_a_groups_gradient_ignores_its_neighbours_nan(target):
    a, dy = target.integers(100, 64), target.integers(100, 64)
    a[70:], dy[70:] = torch.nan, torch.inf
    result = tilewave.expert_gradient(a, dy, torch.tensor([0, 70, 70], device=target.home), device=target.device)
    assert_exact(result, torch.stack([wide(a[:70]).T @ wide(dy[:70]), torch.zeros(64, 64)]))


@pytest.mark.parametrize("family", ["Qwen3Moe", "GptOss"])
def test_transformers_takes_it(hardware, family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 24, "moe_intermediate_size": 24, "vocab_size": 50, "head_dim": 8}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, **counts, num_local_experts=4, initializer_range=0.2)
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForCausalLM")(config).to(hardware.home)
    for name, bias in model.named_parameters():
        if name.endswith("proj_bias"):
            bias.data.normal_()
    tokens, results = torch.randint(50, (2, 9), device=hardware.home), []
    for implementation in "eager", "tilewave":
        model.set_experts_implementation(implementation)
        with torch.no_grad():
            logits = model(tokens).logits
        results.append([logits, *torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
