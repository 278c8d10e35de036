"""Block scales, packed weights and gates. Integers times powers of two keep every result exact."""

import numpy as np
import pytest
import torch

import tilewave
from support import assert_exact, wide

FP8 = torch.float8_e4m3fn


def powers(target, *shape):
    return 2.0 ** target.integers(*shape, dtype=torch.float32)


def spread(scales, block, shape):
    return wide(scales).repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., : shape[-2], : shape[-1]]


@pytest.mark.parametrize(
    ("batch", "a_block", "b_block"),
    [((), (1, 128), (128, 128)), ((2,), (1, 320), (320, 1)), ((), (70, 320), (320, 200)), ((2,), (32, 64), (32, 40))],
)
def test_block_scales(target, batch, a_block, b_block):
    if target.device.startswith("sim") and a_block != (1, 128):
        return  # test_operators has the simulator's variations
    a, b = target.integers(*batch, 70, 320).to(FP8), target.integers(200, 320).to(FP8).mT
    a_scales = powers(target, *batch, -(-70 // a_block[0]), -(-320 // a_block[1]))
    b_scales = powers(target, -(-320 // b_block[0]), -(-200 // b_block[1]))
    expected = (wide(a) * spread(a_scales, a_block, a.shape)) @ (wide(b) * spread(b_scales, b_block, b.shape))
    assert_exact(tilewave.gemm(a, b, a_scales=a_scales, b_scales=b_scales, device=target.device), expected)


@pytest.mark.parametrize("block", [(1, 128), (128, 128), (1, None), (None, None)])
def test_quantize_gives_the_bits_of_a_division(hardware, block):
    x = (torch.randn(2, 150, 328, generator=torch.Generator().manual_seed(0)) * 5).bfloat16()
    x[0, 0] = 0
    extents = block[0] or 150, block[1] or 328
    largest = torch.nn.functional.max_pool2d(x.float().abs(), extents, ceil_mode=True)
    codes, scales = tilewave.quantize(x.to(hardware.home), block)
    assert torch.equal(scales.cpu(), largest.clamp(min=1e-4) / torch.tensor(448.0).expand_as(largest))
    expected = (x.float() / spread(scales, extents, x.shape).float()).to(FP8)
    assert torch.equal(codes.cpu().view(torch.uint8), expected.view(torch.uint8))


def test_a_block_that_is_not_finite_has_a_scale_of_nan(hardware):
    x = torch.ones(3, 128, device=hardware.home)
    x[0, 5], x[1, 7] = torch.inf, torch.nan
    assert tilewave.quantize(x, power_of_two=True)[1].nan_to_num(-1).flatten().tolist() == [-1, -1, 2**-8]


def in_words(codes, bits, order=None):
    """Packs the last axis, lowest first."""
    codes = codes.unflatten(-1, (-1, 32 // bits))
    return (codes[..., order or slice(None)] << torch.arange(0, 32, bits)).sum(-1).int()


def checkpoint(format, bits, k, n, group, act_order=False, experts=()):
    """The tensors that a checkpoint stores, and the weights that they mean."""
    generator = torch.Generator().manual_seed(k + n + len(experts))
    codes = torch.randint(2**bits, (*experts, k, n), generator=generator)
    zeros = torch.randint(2**bits, (*experts, -(-k // group), n), generator=generator)
    scales = 2.0 ** torch.randint(-4, -1, zeros.shape, generator=generator).half()
    groups = (torch.randperm(k, generator=generator) if act_order else torch.arange(k)) // group
    weights = (codes - zeros[..., groups, :]) * scales[..., groups, :].double()
    if format == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return (in_words(codes, 4, order), scales, in_words(zeros, 4, order)), weights
    zeros = (zeros - int(format == "gptq")) % 2**bits
    return (in_words(codes.mT, bits).mT.contiguous(), scales, in_words(zeros, bits), groups.int()), weights


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("format", "bits", "group", "act_order"),
    [
        ("gptq", 4, 128, True),
        ("gptq_v2", 4, 32, False),
        ("awq", 4, 64, False),
        ("gptq", 8, 320, False),
        ("gptq_v2", 8, 16, True),
    ],
)
def test_integer_checkpoints(hardware, format, bits, group, act_order, dtype):
    stored, weights = checkpoint(format, bits, 320, 72, group, act_order)
    packed = tilewave.pack_weights(format, *stored, bits=bits, group_size=group, dtype=dtype).to(hardware.home)
    assert (packed.order is not None) == act_order
    for shape in (320,), (3, 1, 320), (150, 320):
        a = hardware.integers(*shape, dtype=dtype)
        assert_exact(tilewave.gemm(a, packed), wide(a) @ weights)


def test_int4_agrees_with_atens_kernel(target):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(16, (64, 256), generator=generator)
    scales = 2.0 ** torch.randint(-3, 0, (2, 64), generator=generator).bfloat16()
    theirs = torch._convert_weight_to_int4pack_for_cpu(codes.int(), 1), 128, torch.stack([scales, 0 * scales], -1)
    identity = torch.eye(256, dtype=torch.bfloat16)
    packed = tilewave.pack_weights("gptq", in_words(codes, 4).mT.to(target.home), scales)
    ours = tilewave.gemm(identity.to(target.home), packed, device=target.device)
    assert torch.equal(ours.cpu(), torch._weight_int4pack_mm_for_cpu(identity, *theirs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_mxfp4_agrees_with_transformers(hardware, dtype):
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    generator = torch.Generator().manual_seed(0)
    blocks = torch.randint(256, (2, 72, 5, 16), generator=generator, dtype=torch.uint8)
    scales = torch.randint(118, 135, (2, 72, 5), generator=generator, dtype=torch.uint8)
    theirs = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).cpu()
    packed = tilewave.pack_weights("mxfp4", blocks.to(hardware.home), scales)
    assert_exact(tilewave.gemm(torch.eye(160, dtype=dtype, device=hardware.home), packed), theirs.double())
    assert np.array_equal(tilewave.pack_weights("mxfp4", blocks.numpy(), scales.numpy()).data, packed.data.cpu())


def test_a_gate(target):
    a, both, bias = target.integers(40, 96), target.integers(2 * 72, 96).mT, target.integers(72)
    gate, up = both.chunk(2, -1)
    result = tilewave.gemm(
        a, up, gate=gate, epilogue="relu(gate + bias) * acc", operands={"bias": bias}, device=target.device
    )
    assert_exact(result, (wide(a) @ wide(gate) + wide(bias)).relu() * (wide(a) @ wide(up)))


def test_the_halves_of_a_fused_projection(hardware):
    stored, weights = checkpoint("gptq", 4, 256, 128, 64, act_order=True)
    gate, up = tilewave.pack_weights("gptq", *stored).to(hardware.home).halves()
    a = hardware.integers(5, 256)
    first, second = (wide(a) @ weights).chunk(2, -1)
    result = tilewave.gemm(a, up, gate=gate, out_dtype=torch.float32)
    torch.testing.assert_close(wide(result), torch.nn.functional.silu(first) * second, rtol=1e-5, atol=1e-5)


def test_many_sizes_of_a_family_stay_right():
    stored, weights = checkpoint("awq", 4, 128, 64, 128)
    packed, ones = tilewave.pack_weights("awq", *stored), torch.ones(128, 8).to(FP8)
    for m in range(2, 50):
        a = torch.randint(-2, 3, (m, 128)).half()
        assert_exact(tilewave.gemm(a, packed), wide(a) @ weights)
        scales = 2.0 ** torch.arange(2)[:, None]
        expected = wide(a) * spread(scales, (1 << (m - 1).bit_length() - 1, 128), a.shape) @ wide(ones)
        assert_exact(tilewave.gemm(a.to(FP8), ones, a_scales=scales), expected)


GPTQ, AWQ = checkpoint("gptq", 4, 256, 64, 128)[0], checkpoint("awq", 4, 256, 64, 128)[0]
BYTES = torch.zeros(8, 4, 16, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("arguments", "keywords", "cause"),
    [
        (("awq", *GPTQ[:3]), {}, r"scales has shape \(2, 64\), but must end in \(2, 512\): in 4-bit AWQ"),
        (("gptq", *AWQ), {}, r"scales has shape \(2, 64\), but must end in \(2, 8\): in 4-bit GPTQ"),
        (("gptq", *GPTQ), {"bits": 8}, r"zeros has shape \(2, 8\), but must end in \(2, 16\)"),
        (("gptq", *GPTQ), {"bits": 3}, "bits is 3"),
        (("gptq", *GPTQ), {"group_size": 64}, "scales has 2 groups"),
        (("gptq", *GPTQ), {"dtype": torch.float32}, "must be f16 or bf16"),
        (("gptq", *GPTQ[:3], GPTQ[3] * 0), {}, "has 0 at 128, but each of 0 to 1 may come only 128 times"),
        (("gptq", *GPTQ[:3], GPTQ[3] - 1), {}, "has -1 at 0"),
        (("gptq", *GPTQ[:3], GPTQ[3][:100]), {}, "must be K = 256 integers"),
        (("gptq", GPTQ[0], GPTQ[2], GPTQ[1]), {"dtype": "float16"}, "scales has dtype i32, but GPTQ stores floats"),
        (("gptq", GPTQ[0], GPTQ[1].float() * 1e7), {"dtype": "float16"}, "which f16 cannot hold"),
        (("mxfp4", BYTES[..., :8], BYTES[..., 0]), {}, "blocks are 16 bytes"),
        (("mxfp4", BYTES, BYTES[..., 0].T), {}, r"must end in \(8, 4\)"),
        (("marlin", *GPTQ), {}, "must be one of 'gptq'"),
    ],
)
def test_checkpoints_that_do_not_fit_their_format(arguments, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        tilewave.pack_weights(*arguments, **keywords)


def test_products_that_do_not_fit():
    packed, a, b = tilewave.pack_weights("gptq", *GPTQ), torch.zeros(4, 256), torch.zeros(256, 64)
    for arguments, keywords, cause in [
        ((a.bfloat16(), packed), {}, "packed for float16"),
        ((a[:, :250].half(), packed), {}, "K = 256"),
        ((a.half(), packed), {"gate": b.half()}, "gate must be packed as b is"),
        ((a, b), {"gate": b, "epilogue": "relu(acc)"}, "does not use the name gate"),
        ((a, b), {"a_scales": torch.ones(4, 2)}, "block scales are for fp8"),
        ((a.to(FP8), b.to(FP8)), {"a_scales": torch.ones(4, 3)}, r"a_scales has shape \(4, 3\), but no power of two"),
        ((a.to(FP8), b.to(FP8)), {"b_scales": torch.ones(64)}, "must have its operand's axes"),
        ((a.to(FP8), b.to(FP8)), {"b_scales": torch.ones(2, 1), "gate": b.to(FP8)}, "gate_scales must be there"),
    ]:
        with pytest.raises(ValueError, match=cause):
            tilewave.gemm(*arguments, **keywords)
