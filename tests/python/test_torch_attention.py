"""The drop-ins for scaled_dot_product_attention and for flash_attn."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

import attention_oracle as oracle
import tilewave.torch as tw
from attention_oracle import assert_near

THEIRS = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def only_ours(monkeypatch):
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *_, **__: pytest.fail("it was left to PyTorch"))


def random(target, *shape, **keywords):
    return torch.randn(shape, device=target.home, dtype=target.dtypes[0], **keywords)


def assert_same_with_gradients(result, expected, leaves):
    assert_near(result, expected, result.dtype)
    dy = torch.randn_like(result)
    for pair in zip(*(torch.autograd.grad(y, leaves, dy.to(y)) for y in (result, expected)), strict=True):
        assert_near(*pair, result.dtype)


def check_sdpa(*tensors, **keywords):
    def wide(value):
        return value.double() if torch.is_tensor(value) and value.is_floating_point() else value

    with sdpa_kernel(SDPBackend.MATH):
        expected = THEIRS(*map(wide, tensors), **{name: wide(value) for name, value in keywords.items()})
    leaves = [value for value in (*tensors, *keywords.values()) if getattr(value, "requires_grad", False)]
    assert_same_with_gradients(tw.scaled_dot_product_attention(*tensors, **keywords), expected, leaves)
    with torch.no_grad():
        for _ in range(2):  # the second call repeats the first's launch
            assert_near(tw.scaled_dot_product_attention(*tensors, **keywords), expected, tensors[0].dtype)


def test_op_info_samples(hardware, op_infos, only_ours):
    """Dropout's bits are our own, so those samples run without it."""
    info = op_infos["nn.functional.scaled_dot_product_attention"]
    samples = list(info.sample_inputs(hardware.home, torch.float32, requires_grad=True))
    assert samples
    for sample in samples:
        tensors = [(tensor / 4).detach().requires_grad_() for tensor in (sample.input, *sample.args)]
        check_sdpa(*tensors, **sample.kwargs | {"dropout_p": 0.0})


@pytest.mark.parametrize(
    ("q", "k", "mask"),
    [
        ((5, 8), (7, 8), (5, 7)),
        ((3, 5, 8), (7, 8), (3, 1, 7)),
        ((2, 4, 5, 8), (1, 1, 7, 8), (2, 1, 5, 7)),
        ((2, 3, 4, 5, 8), (3, 4, 7, 8), (2, 1, 1, 5, 7)),
        ((2, 3, 4, 5, 8), (2, 3, 4, 7, 8), (3, 4, 5, 1)),
    ],
)
def test_shapes_broadcast_as_in_pytorch(hardware, only_ours, q, k, mask):
    tensors = [random(hardware, *shape, requires_grad=True) for shape in (q, k, (*k[:-1], 24))]
    check_sdpa(*tensors, attn_mask=random(hardware, *mask, requires_grad=True))
    check_sdpa(*tensors, attn_mask=random(hardware, *mask) > 0, scale=0.5)


def test_what_we_lack_is_left_to_pytorch():
    q, k = torch.randn(1, 2, 3, 8), torch.randn(1, 2, 5, 8)
    wide = torch.randn(1, 1, 3, 300)
    for arguments in (q.double(),) * 3, (wide,) * 3, (q, k, k, causal_lower_right(3, 5)), (q[:0], k[:0], k[:0]):
        assert torch.equal(tw.scaled_dot_product_attention(*arguments), THEIRS(*arguments))
    with pytest.raises(RuntimeError):  # heads are grouped only with enable_gqa
        tw.scaled_dot_product_attention(torch.randn(1, 4, 3, 8), k, k)


def test_autocast(hardware, only_ours):
    q = torch.randn(1, 2, 9, 16, device=hardware.home, requires_grad=True)
    with torch.autocast(hardware.home, torch.bfloat16):
        out = tw.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert out.dtype == torch.bfloat16
    assert_same_with_gradients(out, THEIRS(q, q, q, is_causal=True), [q])


def test_dropout_follows_pytorchs_generator(hardware):
    q = random(hardware, 1, 2, 20, 16, requires_grad=True)

    def drop(x):
        return tw.scaled_dot_product_attention(x, x, x, dropout_p=0.5)

    runs = []
    for function in drop, lambda x: checkpoint(drop, x, use_reentrant=False):
        torch.manual_seed(1)
        out = function(q)
        runs.append((out, *torch.autograd.grad(out.sum(), q)))
    torch.testing.assert_close(*runs, rtol=0, atol=0)
    assert not torch.equal(drop(q), drop(q))


@pytest.mark.filterwarnings("ignore")
def test_one_graph_under_torch_compile(hardware):
    def layer(x, bias):
        y = tw.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], bias, enable_gqa=True)
        return tw.flash_attn_func(y, x, x, causal=True)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in 9, 14:
        leaves = [random(hardware, *shape, requires_grad=True) for shape in ((3, 4, length, 16), (length, length))]
        assert_same_with_gradients(compiled(*leaves), layer(*leaves), leaves)


@pytest.mark.filterwarnings("ignore")
def test_the_operator_keeps_pytorchs_contract():
    q, k = (torch.randn(1, heads, 9, 8).transpose(1, 2).requires_grad_() for heads in (4, 2))
    offsets, sinks = torch.tensor([0, 4, 9]), torch.randn(4, requires_grad=True)
    arguments = q, k, k[..., :4], None, None, sinks, None, offsets, offsets, None, None, None, 1, -1, -1, 0.0, 0.0
    torch.library.opcheck(torch.ops.tilewave.attention.default, arguments)


def test_a_second_derivative_is_refused():
    q = torch.randn(1, 1, 4, 8, requires_grad=True)
    (dq,) = torch.autograd.grad(tw.scaled_dot_product_attention(q, q, q).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="attention_backward has no backward"):
        dq.sum().backward()


# ---- flash_attn ----


def test_flash_attn_func(hardware):
    leaves = [
        random(hardware, *shape, requires_grad=True) for shape in ((2, 9, 4, 16), (2, 30, 2, 16), (2, 30, 2, 16), (4,))
    ]
    slopes = torch.rand(4, device=hardware.home)
    out, lse, _ = tw.flash_attn_func(
        *leaves[:3], 0.0, 0.3, True, (7, -1), 2.0, slopes, False, True, learnable_sink=leaves[3]
    )
    expected, expected_lse = oracle.attention(
        *leaves[:3], scale=0.3, causal=True, window=(7, None), softcap=2.0, alibi_slopes=slopes, sinks=leaves[3]
    )
    assert_near(lse, expected_lse, out.dtype)
    assert_same_with_gradients(out, expected, leaves)


def test_flash_attn_varlen_func(hardware):
    q, k, v = leaves = [random(hardware, tokens, 2, 16, requires_grad=True) for tokens in (12, 32, 32)]
    offsets = [torch.tensor(each, dtype=torch.int32, device=hardware.home) for each in ([0, 5, 12], [0, 16, 32])]
    pieces = zip(q[None].split([5, 7], 1), k[None].split(16, 1), v[None].split(16, 1), strict=True)
    expected = torch.cat([oracle.attention(*piece, causal=True)[0][0] for piece in pieces])
    assert_same_with_gradients(tw.flash_attn_varlen_func(q, k, v, *offsets, 7, 16, causal=True), expected, leaves)

    pages = [cache.detach().view(4, 8, 2, 16).flip(0) for cache in (k, v)]
    table = torch.tensor([[3, 2], [1, 0]], device=hardware.home)
    assert_near(
        tw.flash_attn_varlen_func(q, *pages, *offsets, 7, 16, causal=True, block_table=table), expected, q.dtype
    )


def rotated(x, angles, is_interleaved):
    """As complex numbers. `angles` is (length, pairs)."""
    pairs = angles.shape[1]
    first, second = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if is_interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    turned = torch.complex(x[..., first].float(), x[..., second].float()) * torch.exp(1j * angles[:, None])
    x = x.clone()
    x[..., first], x[..., second] = turned.real, turned.imag
    return x


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("form", ["rows", "indices", "leftpad", "pages"])
def test_flash_attn_with_kvcache(hardware, form, causal):
    def integers(values):
        return torch.tensor(values, dtype=torch.int32, device=hardware.home)

    q, k, v = (random(hardware, 2, 3, heads, 16) for heads in (4, 2, 2))
    caches, angles = [random(hardware, 3, 24, 2, 16) for _ in range(2)], torch.rand(24, 4, device=hardware.home) * 6
    lengths, rows, pads = [6, 19], [2, 0] if form in ("indices", "pages") else [0, 1], [0, 4 * (form == "leftpad")]
    wanted, expected = [cache.clone() for cache in caches], []
    for i, (length, row, pad) in enumerate(zip(lengths, rows, pads, strict=True)):
        new = slice(length, length + 3)
        wanted[0][row, new], wanted[1][row, new] = rotated(k[i], angles[new], causal), v[i]
        query = rotated(q[i], angles[new] if causal else angles[None, length], causal)
        expected.append(
            oracle.attention(query[None], *(cache[None, row, pad : new.stop] for cache in wanted), causal=causal)[0]
        )

    keywords = {
        "rows": {},
        "indices": {"cache_batch_idx": integers(rows)},
        "leftpad": {"cache_leftpad": integers(pads)},
        "pages": {"block_table": integers([[6, 7, 8], [0, 1, 2]])},
    }[form]
    given = [cache.view(9, 8, 2, 16) for cache in caches] if form == "pages" else caches
    out = tw.flash_attn_with_kvcache(
        q,
        *given,
        k,
        v,
        angles.cos(),
        angles.sin(),
        integers(lengths),
        causal=causal,
        rotary_interleaved=causal,
        **keywords,
    )
    assert_near(out, torch.cat(expected), q.dtype)
    assert_near(torch.stack(caches), torch.stack(wanted), q.dtype)
