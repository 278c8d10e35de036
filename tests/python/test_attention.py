"""What only attention knows. tests/c/test_operators holds every instance against the reference."""

import math
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import attention_oracle as oracle
import tilewave
from attention_oracle import assert_near
from support import Target

NO_RESERVE = 0x4000  # MAP_NORESERVE


class Bench:
    """Makes tensors for one device, and runs on it."""

    def __init__(self, target):
        self.target, self.dtype = target, target.dtypes[0]
        torch.manual_seed(0)

    def random(self, *shape):
        return torch.randn(shape).to(self.target.home, self.dtype)

    def tensor(self, values, dtype=torch.int32):
        return torch.as_tensor(values).to(self.target.home, dtype)

    def tokens(self, values, head_dim=64):
        """One head, each of whose channels has these values."""
        return self.tensor(values, self.dtype)[None, :, None, None].repeat(1, 1, 1, head_dim)

    def forward(self, *tensors, **keywords):
        return tilewave.attention(*tensors, return_lse=True, device=self.target.device, **keywords)

    def backward(self, *tensors, **keywords):
        return tilewave.attention_backward(*tensors, device=self.target.device, **keywords)

    def check(self, result, expected):
        assert_near(result, torch.as_tensor(expected), self.dtype)


FULL = bool(os.environ.get("TILEWAVE_TEST_FULL"))
DEVICES = ["cpu", "sim:sm90", "cuda"] + ["sim:sm100"] * FULL
on_amd_too = pytest.mark.parametrize("on", [*DEVICES, "sim:gfx942"], indirect=True)  # each case compiles kernels


@pytest.fixture(params=DEVICES)
def on(request):
    return Bench(Target.open(request.param))


@pytest.fixture
def cpu():
    return Bench(Target.open("cpu"))


# ---- Range ----


def relative_error(result, expected):
    return (result.cpu().double() - expected).norm() / expected.norm()


def assert_f16_gradients(on, q, k, v, dout, **keywords):
    q, k, v, dout = (on.tensor(tensor, torch.float16) for tensor in (q, k, v, dout))
    leaves = [tensor.cpu().double().requires_grad_() for tensor in (q, k, v)]
    expected = torch.autograd.grad(oracle.attention(*leaves, **keywords)[0], leaves, dout.cpu().double())
    found = on.backward(dout, q, k, v, *on.forward(q, k, v, **keywords), **keywords)
    for name, result, gradient in zip("qkv", found, expected, strict=True):
        assert relative_error(result, gradient) < 2**-10, name


@on_amd_too
@pytest.mark.parametrize(("qk", "v", "dout"), [(1e-3, 1e-2, 1e-2), (1e3, 1e3, 1e3)], ids=["small dS", "large dS"])
def test_f16_gradients_of_any_scale(on, qk, v, dout):
    sizes = (qk, 4), (qk, 2), (v, 2), (dout, 4)
    tensors = (torch.randn(2, 150, heads, 64) * scale for scale, heads in sizes)
    assert_f16_gradients(on, *tensors, scale=1 / (8 * qk * qk))


def test_f16_gradients_where_the_values_cancel_in_the_output(on):
    q, k, v, dout = torch.randn(4, 2, 150, 2, 64)
    q[..., :32], k[..., 32:], v[:, 1::2] = 0, 0, -v[:, ::2]
    assert_f16_gradients(on, q, k, v, dout)


def test_f16_keeps_many_small_weights_beside_a_large_one(on):
    on.dtype, tail = torch.float16, 1000
    q, k, v = on.tokens([1]), on.tokens([0] + [-13.5 / 8] * tail), on.tokens([0] + [1] * tail)
    out, lse = on.forward(q, k, v)
    assert relative_error(out, oracle.attention(q, k, v)[0]) < 2**-10
    dv = on.backward(on.tokens([1e3]), q, k, v, out, lse)[2]
    assert relative_error(dv[:, 1:], torch.full((1, tail, 1, 64), 1e3 / (tail + math.exp(13.5)))) < 2**-10


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_huge_logits_pick_the_largest(on, dtype):
    on.dtype = dtype
    q, k, v = on.random(1, 40, 2, 64) * 1e4, on.random(1, 200, 2, 64).repeat(1, 2, 1, 1) * 1e4, on.random(1, 400, 2, 64)
    on.check(on.forward(q, k, v, scale=30.3)[0], oracle.attention(q, k, v, scale=30.3)[0])


# ---- Cases that other libraries got wrong ----


def test_a_fully_masked_row_gives_zeros_and_finite_gradients(on):
    zeros, v, mask = on.tokens([0, 0]), on.tokens([2, 4]), on.tensor([[1, 1], [0, 0]], torch.bool)
    out, lse = on.forward(zeros, zeros, v, mask=mask)
    on.check(out, on.tokens([3, 0]))
    on.check(lse, [[[math.log(2), -math.inf]]])
    gradients = on.backward(torch.ones_like(out), zeros, zeros, v, out, lse, mask=mask)
    for gradient, expected in zip(gradients, ([0, 0], [0, 0], [0.5, 0.5]), strict=True):
        on.check(gradient, on.tokens(expected))


@pytest.mark.parametrize(
    ("causal", "keys", "expected"),
    [(True, 3, [1.5, 2]), (True, 2, [0, 1, 1.5]), ("top_left", 3, [1, 1.5]), ("top_left", 2, [1, 1.5, 1.5])],
)
def test_causal_alignment(on, causal, keys, expected):
    out, _ = on.forward(
        on.tokens([0] * len(expected)), on.tokens([0] * keys), on.tokens(range(1, keys + 1)), causal=causal
    )
    on.check(out, on.tokens(expected))


@on_amd_too
def test_unused_cache_entries_stay_out(on):
    cache = on.tokens([0.5] + [math.nan] * 127)
    on.check(on.forward(on.tokens([1]), cache, cache, kv_lengths=on.tensor([1]))[0], on.tokens([0.5]))


def test_a_causal_mask_hides_what_a_later_key_holds(on):
    zeros = on.tokens([0, 0, 0])
    out, _ = on.forward(zeros, zeros, on.tokens([2, math.inf, math.nan]), causal=True)
    torch.testing.assert_close(out, on.tokens([2, math.inf, math.nan]), equal_nan=True)


TOKENS = torch.arange(70)
SOME = (TOKENS[:, None] - TOKENS) % 7 == 0
HIDDEN = {  # keywords, and the pairs that they leave
    "causal": ({"causal": True}, TOKENS[:, None] >= TOKENS),
    "booleans": ({"mask": SOME}, SOME),
    "infinities": ({"mask": SOME.float().log(), "softcap": 3.0}, SOME),
    "window": (
        {"window": (9, 2), "sinks": torch.ones(2), "dropout": 0.1, "seed": 1},
        (TOKENS - TOKENS[:, None] + 3.5).abs() < 6,
    ),
}
HIDING = [(device, kind, None) for device in ("cpu", "cuda") for kind in HIDDEN]
HIDING += [("sim:sm90", kind, "128x128_relay") for kind in (HIDDEN if FULL else ["causal"])]
HIDING += [("sim:sm100", kind, "tensor_128x64") for kind in (HIDDEN if FULL else ["causal"])]
HIDING += [("sim:gfx942", kind, None) for kind in (HIDDEN if FULL else ["booleans"])]
HIDING += [("sim:sm90", "window", "128x64")] * FULL


@pytest.mark.parametrize(("on", "kind", "instance"), HIDING, indirect=["on"])
def test_a_hidden_pair_passes_on_nothing(on, kind, instance):
    """A clean run's results stay, wherever no visible pair leads to the poisoned token."""
    keywords, sees = HIDDEN[kind]
    keywords = {name: value.to(on.target.home) if torch.is_tensor(value) else value for name, value in keywords.items()}
    clean = {name: on.random(1, 70, 1 if name in "kv" else 2, 64) for name in ("dout", "q", "k", "v")}

    def run(dout, q, k, v):
        out, lse = on.forward(q, k, v, **keywords)
        with tilewave.plan_options(instance=instance):
            return out, *on.backward(dout, q, k, v, out, lse, **keywords)

    expected = run(**clean)
    for name, token in ("v", 20), ("k", 20), ("q", 6), ("dout", 6):
        poisoned = clean[name].clone()
        poisoned[0, token, :, 3], poisoned[0, token, :, 4] = math.nan, math.inf
        queries = sees[:, token] if name in "kv" else token == TOKENS
        keys = sees[queries].any(0)
        reached = queries & (name != "dout"), queries, keys, keys & (name != "v")
        for result, wanted, is_reached in zip(run(**clean | {name: poisoned}), expected, reached, strict=True):
            on.check(result[:, ~is_reached], wanted[:, ~is_reached])
            assert result[:, is_reached, :, 3].isnan().all()


def spelled_out(kind, queries, keys):
    """Masks for two sequences, as models make them."""
    query, key = torch.arange(queries)[:, None] + keys - queries, torch.arange(keys)
    causal, lengths = key <= query, torch.tensor([keys - 117, keys])[:, None, None, None]
    masks = {
        "causal": causal.float().log(),
        "padded": key < lengths,
        "padded on the left": causal & (key >= keys - lengths),
        "window": (causal & (key > query - 50) & (key < lengths)).float().log(),
        "documents": causal & (key // 90 == query // 90),
        "one entry apart": causal.float()
        .log()
        .index_put((torch.tensor(queries - 2), torch.tensor(33)), torch.tensor(3.0)),
        "the least number": torch.zeros(queries, keys).masked_fill(~causal, torch.finfo(torch.float16).min),
        "one sequence hidden": (key > query + 20) & (lengths == keys),
    }
    return masks[kind]


SPELLED_OUT = (
    "causal",
    "padded",
    "padded on the left",
    "window",
    "documents",
    "one entry apart",
    "the least number",
    "one sequence hidden",
)
SURVEYS = [("cuda", kind, instance) for kind in SPELLED_OUT for instance in (None, "128x64")]
SURVEYS += [
    ("sim:sm90", kind, "128x128_relay")
    for kind in (SPELLED_OUT if FULL else SPELLED_OUT[1:3] + SPELLED_OUT[4:5] + SPELLED_OUT[7:])
]
SURVEYS += [("sim:gfx942", kind, None) for kind in (SPELLED_OUT if FULL else ["window", "one entry apart"])]
SURVEYS += [("sim:sm100", kind, "tensor_128x64") for kind in SPELLED_OUT if FULL]


@pytest.mark.parametrize(("on", "kind", "instance"), SURVEYS, indirect=["on"])
def test_a_mask_that_heads_share_is_surveyed(on, kind, instance):
    mask = spelled_out(kind, 139, 293).to(on.target.home)
    q, dout, k, v = (
        on.random(2, 139, 2, 64),
        on.random(2, 139, 2, 64),
        on.random(2, 293, 1, 64),
        on.random(2, 293, 1, 64),
    )
    leaves = [tensor.cpu().double().requires_grad_() for tensor in (q, k, v)]
    expected = oracle.attention(*leaves, mask=mask)[0]
    unseen = ~(mask if mask.dtype == torch.bool else mask > -math.inf).expand(2, 1, 139, 293).any(2)[:, 0]
    k[unseen] = v[unseen] = math.nan

    out, lse = on.forward(q, k, v, mask=mask)
    with tilewave.plan_options(instance=instance):
        gradients = on.backward(dout, q, k, v, out, lse, mask=mask)
    for pair in zip(
        (out, *gradients), (expected, *torch.autograd.grad(expected, leaves, dout.cpu().double())), strict=True
    ):
        on.check(*pair)


def test_a_static_cache_is_read_only_as_far_as_its_mask_goes(on):
    q, k, v = on.random(2, 3, 6, 64), on.random(2, 2100, 2, 64), on.random(2, 2100, 2, 64)
    mask = (torch.arange(2100) <= torch.tensor([[5], [300]])[:, None, :, None] + torch.arange(3)[:, None]).to(
        on.target.home
    )
    on.check(on.forward(q, k, v, mask=mask)[0], oracle.attention(q, k, v, mask=mask)[0])


def test_the_true_head_size_sets_the_scale(on):
    out, _ = on.forward(on.tokens([1], 80), on.tokens([0, 0.125], 80), on.tokens([0, 1], 80))
    assert out.flatten().tolist() == pytest.approx([0.7536] * 80, abs=1e-3)


def test_a_page_may_lie_past_32_bits(hardware):
    """The pool is 8 GB of address space. On the host only its last page is ever touched."""
    shape = 262145, 16, 8, 128
    if hardware.home == "cpu":
        pool = torch.from_numpy(
            np.frombuffer(mmap.mmap(-1, 2 * math.prod(shape), mmap.MAP_PRIVATE | NO_RESERVE), np.float16)
        ).view(shape)
    else:
        pool = torch.zeros(shape, dtype=torch.float16, device="cuda")
    pool[-1] = 1
    on = Bench(hardware)
    out, _ = on.forward(pool[-1:, :1], pool, pool, page_table=on.tensor([[262144]]), kv_lengths=on.tensor([1]))
    assert (out == 1).all()


def test_a_late_score_may_dwarf_all_before_it(on):
    """The scores rise by 8, and then by 800, whose exponential overflows."""
    k, v = on.tokens([0] * 300 + [1] * 200 + [101] * 100), on.tokens([1] * 300 + [2] * 200 + [3] * 100)
    q = on.tokens([1, 0.25, -1])
    on.check(on.forward(q, k, v)[0], oracle.attention(q, k, v)[0])


@pytest.mark.parametrize(("head_dim", "keywords"), [(128, {"causal": True}), (64, {}), (64, {"window": (700, 90)})])
def test_blocks_add_dq_in_one_order(cuda, head_dim, keywords):
    """The simulator runs one block at a time, so only a GPU shows whether they wait for each other."""
    on = Bench(cuda)
    q, k, v = on.random(2, 3000, 8, head_dim), on.random(2, 3000, 4, head_dim), on.random(2, 3000, 4, head_dim)
    tensors = torch.randn_like(q), q, k, v, *on.forward(q, k, v, **keywords)
    first = on.backward(*tensors, **keywords)
    for _ in range(5):
        assert all(map(torch.equal, on.backward(*tensors, **keywords), first))
    on_cpu = tilewave.attention_backward(*(tensor.cpu() for tensor in tensors), **keywords)
    for gradient, wanted in zip(first, on_cpu, strict=True):
        on.check(gradient, wanted)


def test_sections_of_heads_leave_no_tile_out(cuda):
    """All heads together are more than the cache holds, and those of one sequence are not."""
    on = Bench(cuda)
    q, k, v = torch.randn(3, 16, 1728, 12, 128, device=cuda.home, dtype=on.dtype)
    with tilewave.plan_options(instance=tilewave.plan(lambda: on.forward(q, k, v, causal=True)).instance):
        out, _ = on.forward(q, k, v, causal=True, out=torch.full_like(q, math.nan))
        for i in range(len(q)):
            assert torch.equal(out[i], on.forward(q[i, None], k[i, None], v[i, None], causal=True)[0][0])


@pytest.mark.parametrize("device", ["cpu"] + ["sim:gfx942"] * FULL)
def test_the_widest_heads_have_gradients_in_f32(device):
    leaves = [torch.randn(1, 20, 1, width, requires_grad=True) for width in (232, 232, 256)]
    expected, lse = oracle.attention(*leaves)
    dout = torch.randn(expected.shape)
    tensors = (tensor.detach().float() for tensor in (dout, *leaves, expected, lse))
    gradients = tilewave.attention_backward(*tensors, device=device)
    for gradient, wanted in zip(gradients, torch.autograd.grad(expected, leaves, dout.double()), strict=True):
        assert_near(gradient, wanted, torch.float32)


# ---- Against PyTorch ----

FEATURES = {
    "plain": lambda on: {},
    "causal": lambda on: {"causal": True, "scale": 0.2},
    "top_left_window": lambda on: {"causal": "top_left", "window": (40, None)},
    "window_softcap": lambda on: {"window": (5, 30), "softcap": 1.5},
    "no_scale": lambda on: {"scale": 0.0},
    "alibi_sinks": lambda on: {"alibi_slopes": torch.rand(2, 6) / 8, "sinks": torch.randn(6) + 3},
    "booleans": lambda on: {"mask": torch.rand(2, 1, 1, 210) < 0.5, "causal": True},
    "bias": lambda on: {"mask": torch.randn(6, 100, 210), "softcap": 4.0, "window": (None, 3)},
}


@pytest.mark.parametrize("feature", FEATURES)
def test_both_passes_against_autograd(hardware, feature):
    on = Bench(hardware)
    keywords = FEATURES[feature](on)
    keywords |= {name: value.to(hardware.home) for name, value in keywords.items() if torch.is_tensor(value)}
    q, k, v = on.random(2, 6, 100, 40).transpose(1, 2), on.random(2, 210, 2, 40), on.random(2, 210, 2, 48)[..., :24]
    extras = [name for name in ("mask", "sinks") if name in keywords and keywords[name].is_floating_point()]
    out, lse = on.forward(q, k, v, **keywords)
    dout = torch.randn_like(out)
    gradients = on.backward(dout, q, k, v, out, lse, **keywords, **{f"return_d{name}": True for name in extras})

    leaves = [tensor.double().requires_grad_() for tensor in (q, k, v, *map(keywords.get, extras))]
    expected, expected_lse = oracle.attention(*leaves[:3], **keywords | dict(zip(extras, leaves[3:], strict=True)))
    on.check(out, expected)
    on.check(lse, expected_lse)
    for gradient, wanted in zip(gradients, torch.autograd.grad(expected, leaves, dout.cpu().double()), strict=True):
        on.check(gradient.sum_to_size(wanted.shape), wanted)


@on_amd_too
def test_padding_between_packed_sequences_stays_out(on):
    """Tokens before the first sequence and after the last are NaN, as are keys past a sequence's length."""
    q_offsets, k_offsets, used = [3, 20, 20, 21, 90], [2, 40, 45, 45, 120], [30, 5, 0, 75]
    q, dout, k, v = on.random(1, 95, 2, 64), on.random(1, 95, 2, 64), on.random(1, 125, 1, 64), on.random(1, 125, 1, 64)
    sinks = on.tensor([0.5, 1], torch.float32)
    leaves = [tensor.cpu().double().requires_grad_() for tensor in (q, k, v, sinks)]
    expected = torch.zeros(q.shape, dtype=torch.float64)
    for i, count in enumerate(used):
        queries, keys = slice(*q_offsets[i : i + 2]), slice(k_offsets[i], k_offsets[i] + count)
        pieces = leaves[0][:, queries], leaves[1][:, keys], leaves[2][:, keys]
        expected[:, queries] = oracle.attention(*pieces, causal=True, sinks=leaves[3])[0]
    wanted = torch.autograd.grad(expected, leaves, dout.cpu().double())

    q[:, :3] = q[:, 90:] = dout[:, :3] = dout[:, 90:] = math.nan
    for cache in k, v:
        cache[:, :2] = cache[:, 32:40] = cache[:, 120:] = math.nan
    tables = {"cu_seqlens_q": on.tensor(q_offsets), "cu_seqlens_k": on.tensor(k_offsets), "kv_lengths": on.tensor(used)}
    out, lse = on.forward(q, k, v, causal=True, sinks=sinks, **tables)
    on.check(out, expected)
    gradients = on.backward(dout, q, k, v, out, lse, causal=True, sinks=sinks, return_dsinks=True, **tables)
    for gradient, each in zip(gradients, wanted, strict=True):
        on.check(gradient, each)


@pytest.mark.parametrize("page_size", [1, 16, 256])
def test_a_prompt_and_decode_steps_on_pages(on, page_size):
    offsets, lengths, each = [0, 37, 38, 39], [50, 200, 1], 256 // page_size
    q, k, v = on.random(1, 39, 4, 64), on.random(3, 256, 2, 64), on.random(3, 256, 2, 64)
    table = torch.randperm(3 * each).view(3, each)
    pools = []
    for cache in k, v:
        for row, length in enumerate(lengths):
            cache[row, length:] = math.nan
        pools.append(cache.view(-1, page_size, 2, 64)[table.flatten().argsort()])
    table[2, 1:] = -1
    tables = {"cu_seqlens_q": on.tensor(offsets), "kv_lengths": on.tensor(lengths), "page_table": on.tensor(table)}
    out, _ = on.forward(q, *pools, causal=True, **tables)
    for i, length in enumerate(lengths):
        own = slice(*offsets[i : i + 2])
        on.check(out[:, own], oracle.attention(q[:, own], k[None, i, :length], v[None, i, :length], causal=True)[0])


def test_an_fp8_cache_has_scales(target):
    on = Bench(target)
    on.dtype = torch.bfloat16
    q, scales = on.random(2, 1, 4, 64), on.tensor([0.5, 2], torch.float32)
    k, v = (on.random(2, 150, 2, 64).to(torch.float8_e4m3fn) for _ in range(2))
    out, _ = on.forward(q, k, v, k_scales=scales, v_scales=scales[:1])
    on.check(out, oracle.attention(q, k.float() * scales[:, None], v.float() * 0.5)[0])


def test_dropout_is_replayed_and_is_the_same_everywhere(on):
    """With v the identity, the output is the weights."""
    q, k, v = on.random(1, 64, 2, 64), on.random(1, 64, 2, 64), on.tensor(torch.eye(64), on.dtype)[None, :, None]
    v = v.repeat(1, 1, 2, 1)
    out, lse = on.forward(q, k, v, dropout=0.25, seed=7)
    kept = out.cpu() != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.02)
    for seed, is_same in (7, True), (torch.tensor(7), True), (8, False), (2**40 + 7, False):
        assert torch.equal(tilewave.attention(q.cpu(), k.cpu(), v.cpu(), dropout=0.25, seed=seed) != 0, kept) == is_same

    leaves, dout = [tensor.cpu().double().requires_grad_() for tensor in (q, k, v)], torch.randn_like(out)
    weights, expected_lse = oracle.attention(*leaves[:2], v)
    expected = torch.einsum("bqhk,bkhd->bqhd", weights * kept / 0.75, leaves[2])
    on.check(out, expected)
    on.check(lse, expected_lse)
    gradients = on.backward(dout, q, k, v, out, lse, dropout=0.25, seed=7)
    for gradient, wanted in zip(gradients, torch.autograd.grad(expected, leaves, dout.cpu().double()), strict=True):
        on.check(gradient, wanted)


def test_a_mask_of_the_least_number_is_no_mask_of_infinity(on):
    q, k, v = on.tokens([0, 0]), on.tokens([0, 0]), on.tokens([2, 4])
    least = torch.finfo(torch.float32).min
    on.check(on.forward(q, k, v, mask=on.tensor([[0, least], [least, least]], torch.float32))[0], on.tokens([2, 3]))


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_an_empty_side_gives_zeros(on, queries, keys):
    q, k = on.random(2, queries, 2, 64), on.random(2, keys, 2, 64)
    out, lse = on.forward(q, k, k)
    assert (lse == -math.inf).all()
    assert not any(tensor.any() for tensor in (out, *on.backward(q, q, k, k, out, lse)))


# ---- Tables that hold anything. The simulator faults at any access outside a tensor ----


@on_amd_too
def test_lengths_and_pages_are_cut_to_the_tensors(on):
    q, pool = on.random(3, 1, 2, 64), on.random(2, 16, 2, 64)
    table = on.tensor([[1, 2], [-1, 2**40], [0, 1]], torch.int64)
    out, _ = on.forward(q, pool, pool, page_table=table, kv_lengths=on.tensor([2**40, 20, -5], torch.int64))
    first = torch.cat((pool[1], torch.zeros_like(pool[1])))[None]
    on.check(out[:1], oracle.attention(q[:1], first, first)[0])
    assert not out[1:].any()


@pytest.mark.parametrize("offsets", [[-9, 10, 2**31 - 1], [0, 25, 5], [30, 20, 10], [-(2**31), -1, -7]])
def test_offsets_are_cut_to_the_tensors(on, offsets):
    q = on.random(1, 30, 1, 64)
    tables = {"cu_seqlens_q": on.tensor(offsets), "cu_seqlens_k": on.tensor(offsets)}
    out, lse = on.forward(q, q, q, **tables)
    on.backward(q, q, q, q, out, lse, **tables)
    begin = min(max(offsets[0], 0), 30)
    own = slice(begin, max(min(offsets[1], offsets[2]), begin))  # no other sequence claims these
    keys = q[:, begin : max(offsets[1], begin)]
    on.check(out[:, own], oracle.attention(q[:, own], keys, keys)[0])


# ---- The CPU's threads, plans and refusals ----

DIGEST = """
import hashlib, numpy, tilewave
q, dout, k, v = (numpy.random.default_rng(n).standard_normal((1, 500, n // 2, 40), "f") for n in (6, 7, 2, 3))
out, lse = tilewave.attention(q, k, v, window=(300, 7), return_lse=True)
results = out, lse, *tilewave.attention_backward(dout, q, k, v, out, lse, window=(300, 7))
results += (tilewave.attention(q[:, :2], k, v, causal=True),)
print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
"""


def test_the_count_of_threads_changes_no_bit():
    environment = os.environ | {"PYTHONPATH": str(Path(tilewave.__file__).parents[1])}
    digests = {
        subprocess.check_output([sys.executable, "-c", DIGEST], env=environment | {"TILEWAVE_THREADS": threads})
        for threads in ("1", "2", "7")
    }
    assert len(digests) == 1


def test_a_growing_cache_and_packed_batches_share_plans(cpu):
    q, cache = cpu.random(2, 1, 4, 16), cpu.random(2, 1024, 2, 16)
    plans = {tilewave.plan(tilewave.attention, q, cache[:, :n], cache[:, :n]) for n in range(800, 860)}
    assert len(plans) == 9
    cpu.check(
        tilewave.attention(q, cache[:, :850], cache[:, :850]), oracle.attention(q, cache[:, :850], cache[:, :850])[0]
    )

    plans.clear()
    for n in range(800, 860):
        x, offsets = cpu.random(1, n, 2, 16), cpu.tensor([0, 9, n])
        plans.add(
            tilewave.plan(tilewave.attention, x, x, x, cu_seqlens_q=offsets, cu_seqlens_k=offsets, return_lse=True)
        )
    assert len(plans) == 9


def test_many_short_sequences_need_no_padded_workspace():
    q, lse = torch.empty(600, 4, 2, 64, dtype=torch.bfloat16), torch.empty(600, 2, 4)
    with (
        tilewave.plan_options(instance="128x128_relay"),
        pytest.raises(tilewave.UnsupportedError, match="mostly padding"),
    ):
        tilewave.plan(tilewave.attention_backward, q, q, q, q, q, lse, device="offline:sm90")


def test_numpy_has_booleans_and_seeds():
    q = np.ones((1, 2, 1, 4), np.float32)
    out = tilewave.attention(q, q, q, mask=np.array([[True, False], [False, False]]), dropout=1e-9, seed=2**64 - 1)
    np.testing.assert_allclose(out[0, :, 0, 0], [1, 0])


X, OFFSETS = torch.zeros(1, 6, 4, 8), torch.tensor([0, 6])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"k": X[:, :, :3], "v": X[:, :, :3]}, "k has 3 heads, which must divide q's 4"),
        ({"k": X[..., :4]}, r"k has shape \(1, 6, 4, 4\), but must be .*head_dim = 8"),
        ({"q": X[0]}, r"q has shape \(6, 4, 8\)"),
        ({"v": torch.zeros(1, 6, 4, 257)}, "v has a head size of 257, but it must be from 1 to 256"),
        ({"k": X.half(), "v": X.half()}, "k has dtype f16, but must have q's"),
        ({"causal": "yes"}, "causal is 'yes'"),
        ({"window": 5}, r"window is 5, but must be a \(left, right\) pair"),
        ({"window": (-2, 0)}, "window_left is -2"),
        ({"scale": math.nan}, "scale is nan"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"dropout": 1.0}, "dropout is 1"),
        ({"dropout": 0.5, "seed": OFFSETS}, "seed has shape"),
        ({"mask": torch.zeros(5, 6)}, r"mask has shape \(5, 6\)"),
        ({"mask": torch.zeros(6, 6), "cu_seqlens_q": OFFSETS}, "mask cannot be given with cu_seqlens_q"),
        ({"cu_seqlens_k": OFFSETS}, "cu_seqlens_k cannot be given without cu_seqlens_q"),
        ({"page_table": OFFSETS[None]}, "pages of 6 tokens, but that must be a power of two"),
        ({"q": X[:, :1].expand(1, 2**28 + 1, 4, 8)}, "at most 268435456"),
    ],
)
def test_a_refusal_names_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        tilewave.attention(**{"q": X, "k": X, "v": X} | keywords)


def test_the_gradient_needs_the_seed():
    with pytest.raises(ValueError, match="dropout needs a seed"):
        tilewave.attention_backward(X, X, X, X, X, torch.zeros(1, 4, 6), dropout=0.5)
