"""`tilewave.kernel`: planning and running a user's kernel."""

import dataclasses
import re

import numpy as np
import pytest
import torch

import tilewave
from custom_kernels import EXAMPLES, SIMULATORS, attention, plain
from support import Target
from tilewave import kernel

SCALE = plain(
    "for (tw_index i = tw_block() * TW_THREADS + tw_thread(); i < args->n; i += tw_blocks() * TW_THREADS)\n"
    "    tw_write(args, Y, &i, args->factor * tw_read(args, X, &i) + OFFSET + args->shift + tw_blocks());",
    "X",
    "Y",
    constants={"OFFSET": 100},
    arguments=["shift"],
    scalars=["factor"],
    sizes=[kernel.Size("n", 0, 1000)],
)


@pytest.mark.parametrize(
    ("device", "is_causal"), [*zip(SIMULATORS, [True, True, False, True, False], strict=True), ("cuda", True)]
)
def test_attention_at_any_length(device, is_causal):
    home = Target.open(device).home
    side = 128 if tilewave.device(device).arch in ("sm90", "sm100") else 64
    run, compiled = attention(side, is_causal), []
    for tokens in (150, 33):
        values = torch.rand(3, 1, 2, tokens, 128, generator=torch.Generator().manual_seed(0)) * 2 - 1
        q, k, v = values.to(home, torch.bfloat16)
        out = torch.empty_like(q)
        run(q, k, v, out, scale=0.5, blocks=2 * -(-tokens // side), device=device)
        expected = torch.nn.functional.scaled_dot_product_attention(
            q.double(), k.double(), v.double(), is_causal=is_causal, scale=0.5
        )
        torch.testing.assert_close(out.double(), expected, rtol=0, atol=2**-8)  # bf16 keeps 8 bits of each weight
        compiled.append(tilewave.cache_counters()[:2])
    assert compiled[0] == compiled[1]


def test_numbers_and_the_grid_come_with_each_call():
    x, y = np.arange(300, dtype=np.float32)[::-1], np.zeros(300, np.float32)
    SCALE(x, y, factor=2, shift=10, n=300, blocks=2, device="sim:sm80")
    np.testing.assert_array_equal(y, 2 * x + 112)
    SCALE(Y=y, X=x, factor=0.5, shift=-1, n=np.int64(7), device="sim:sm80")  # a block for each of 4 multiprocessors
    np.testing.assert_array_equal(y, np.concatenate([x[:7] / 2 + 103, 2 * x[7:] + 112]))


def test_lengths_share_a_plan():
    tensors = [dataclasses.replace(tensor, sizes={0: "n"}) for tensor in SCALE.tensors]
    run = dataclasses.replace(SCALE, tensors=tensors, workspace_bytes=512)
    arrays = [np.ones((2, n), np.float32) for n in (8, 1000)]
    plans = [tilewave.plan(run, *it, factor=1, shift=0, device="sim:sm80") for it in arrays]
    assert plans[0] is plans[1]
    assert (plans[0].instance, plans[0].workspace_size) == ("plain", 512)
    run(*arrays[1], factor=1, shift=0, device="sim:sm80")
    assert (arrays[1][1] == 105).all()
    with pytest.raises(ValueError, match="n is 8 in X, but 1000 in Y"):
        run(arrays[0][0], arrays[1][1], factor=1, shift=0, device="sim:sm80")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 1001}, ValueError, "n is 1001, but its range is 0 to 1000"),
        ({"shift": 1.5}, TypeError, "shift is 1.5, but must be an integer"),
        ({"factor": np.ones(2)}, TypeError, "factor is an array"),
        ({"X": None}, TypeError, "X is None"),
        ({"Y": np.broadcast_to(np.float32(0), 4)}, ValueError, "Y is read-only"),
        ({"blocks": 0}, ValueError, "blocks is 0"),
        ({"blocks": 2**32}, ValueError, "blocks is 4294967296"),
        ({"other": 1}, TypeError, "other"),
        ({"device": None}, tilewave.UnsupportedError, "sim:"),
    ],
)
def test_a_bad_call_is_refused(change, error, message):
    x, y = np.ones((2, 4), np.float32)
    with pytest.raises(error, match=message):
        SCALE(**{"X": x, "Y": y, "factor": 1, "shift": 0, "n": 4, "device": "sim:sm80"} | change)
    assert (y == 1).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"crews": ["LOAD"]}, TypeError, "a list of Crew"),
        ({"scalars": "factor"}, TypeError, "a list of str"),
        ({"arguments": ["shift", "blocks"]}, ValueError, "'blocks' is taken"),
        ({"crews": [kernel.Crew("MATH", "4")]}, TypeError, "waves is '4'"),
        ({"rings": [kernel.Ring("RING", "LOAD MATH")]}, ValueError, 'names the crew "LOAD"'),
        ({"tiles": [kernel.Tile("T", 8, 8, dtype="i8")]}, ValueError, "int8"),
        ({"constants": {}, "file": "mine.c"}, RuntimeError, r"mine\.c:4.*OFFSET"),
    ],
)
def test_a_bad_description_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        dataclasses.replace(SCALE, **change)(*np.ones((2, 4), np.float32), factor=1, shift=0, n=4, device="sim:sm80")


@pytest.mark.parametrize("part", ["Size", "Crew", "Ring", "Tile", "Sums", "Product", "Schedule"])
def test_parts_mirror_the_header(part):
    header = re.sub(r"/\*.*?\*/", "", (EXAMPLES.parents[1] / "include/tilewave/kernel.h").read_text(), flags=re.S)
    members = re.findall(r"(\w+)[,;]", re.search(rf"struct tw_kernel_{part.lower()} {{(.*?)}}", header, re.S)[1])
    assert {field.name for field in dataclasses.fields(getattr(kernel, part))} == set(members)
