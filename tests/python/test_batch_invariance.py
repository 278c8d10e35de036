"""With batch_invariant, a row's or a sequence's bits do not depend on what it is batched with."""

import pytest
import torch

import tilewave


@pytest.fixture(autouse=True)
def invariant():
    with tilewave.plan_options(batch_invariant=True):
        yield


def random(target, *shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(target.home, dtype)


def check_rows(function, x, counts):
    whole = function(x)
    for count in counts:
        assert torch.equal(function(x[-count:]), whole[-count:]), f"{count} rows"


@pytest.mark.parametrize("layout", ["nt", "nn"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, "tf32", torch.float8_e4m3fn])
def test_gemm(hardware, dtype, layout):
    precision, dtype = ("tf32", torch.float32) if dtype == "tf32" else (None, dtype)
    rows, n = (2100, 1024) if hardware.device == "cuda" else (530, 80)
    a, b = random(hardware, rows, 2064, dtype=dtype), random(hardware, n, 2064, dtype=dtype).mT
    b = b.contiguous() if layout == "nn" else b
    check_rows(lambda x: tilewave.gemm(x, b, precision=precision, out_dtype=torch.float32), a, [1, 5, 20, 130])


def test_packed_and_scaled_weights(hardware):
    rows, n = (1100, 1024) if hardware.device == "cuda" else (100, 64)
    a, codes = random(hardware, rows, 2048), random(hardware, 256, n, dtype=torch.float32).view(torch.int32)
    packed = tilewave.pack_weights("gptq", codes, random(hardware, 16, n))
    check_rows(lambda x: tilewave.gemm(x, packed, out_dtype=torch.float32), a, [1, 20, 70])
    b, b_scales = tilewave.quantize(random(hardware, n, 2048), (128, 128))

    def scaled(x):
        x, scales = tilewave.quantize(x)
        return tilewave.gemm(x, b.mT, a_scales=scales, b_scales=b_scales.mT, out_dtype=torch.float32)

    check_rows(scaled, a, [1, 20, 70])


def test_experts(hardware):
    up, down = random(hardware, 4, 256, 128), random(hardware, 4, 128, 256)
    x = random(hardware, 700 if hardware.device == "cuda" else 60, 256)
    check_rows(lambda x: tilewave.experts(x, *tilewave.route(x[:, :4], 2), up, down, gate=up), x, [1, 9])


@pytest.mark.parametrize("width", [128, 4096, 70000])
def test_norms(hardware, width):
    x = random(
        hardware, (3000 if hardware.device == "cuda" else 100) * 4096 // max(width, 4096), width, dtype=torch.float32
    )
    for function in tilewave.rms_norm, tilewave.layer_norm, tilewave.softmax:
        check_rows(function, x, [1, 3])


@pytest.mark.parametrize("channels_last", [False, True])
def test_group_norm(hardware, channels_last):
    x = random(hardware, 9, 32, 48, 48, dtype=torch.float32)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    check_rows(lambda x: tilewave.group_norm(x, 4), x, [1, 2])


def offsets_of(target, lengths):
    return torch.tensor([0, *lengths], device=target.home).cumsum(0).int()


def test_attention(hardware):
    queries, keys = [1, 150, 3, 1], [2000 if hardware.device == "cuda" else 300, 150, 70, 9]
    q, k, v = random(hardware, sum(queries), 4, 64), *random(hardware, 2, sum(keys), 2, 64)
    packing = {"cu_seqlens_q": offsets_of(hardware, queries), "cu_seqlens_k": offsets_of(hardware, keys)}
    whole = tilewave.attention(q[None], k[None], v[None], causal=True, **packing)[0]
    for expected, *own in zip(whole.split(queries), q.split(queries), k.split(keys), v.split(keys), strict=True):
        assert torch.equal(tilewave.attention(*(each[None] for each in own), causal=True)[0], expected)


def check_ssd(target, lengths):
    x, b, c = random(target, sum(lengths), 2, 64), *random(target, 2, sum(lengths), 1, 64)
    dt, a = random(target, sum(lengths), 2).abs() / 8, -torch.ones(2, device=target.home)

    def run(x, dt, b, c, **packing):
        return tilewave.ssd(x[None], dt[None], a, b[None], c[None], device=target.device, **packing)[0][0]

    whole = run(x, dt, b, c, cu_seqlens=offsets_of(target, lengths))
    for expected, *own in zip(*(each.split(lengths) for each in (whole, x, dt, b, c)), strict=True):
        assert torch.equal(run(*own), expected), f"{len(expected)} tokens"


def test_ssd(target):
    check_ssd(target, [3, 4, 5, 4000, 1, 70] if target.device == "cuda" else [3, 5])
