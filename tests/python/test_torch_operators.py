"""The operators of torch.ops.tilewave that follow from the library's schemas."""

import pytest
import torch
import torch.nn.functional as F

import tilewave
from tilewave.torch._operators import OPERATORS

torch.manual_seed(0)
X, ROWS, CHOICES = torch.randn(4, 8, 6, 6).to(memory_format=torch.channels_last), torch.randn(6, 8), torch.rand(3, 2)
CHOICES, OFFSETS = (4 * CHOICES).int(), torch.tensor([0, 2, 6], dtype=torch.int32)
POOLING = {"op": "average", "filter": [2, 3], "stride": [2]}

# The tensors, the keywords, and the first result.
CALLS = {
    "softmax": ((X,), {"axis": 1, "log": True}, lambda: X.log_softmax(1)),
    "softmax_backward": ((ROWS, ROWS), {}, lambda: torch._softmax_backward_data(ROWS, ROWS, 1, ROWS.dtype)),
    "norm": (
        (X, None, None, None, None),
        {"op": "batch", "return_saved_mean": True},
        lambda: F.batch_norm(X, None, None, training=True),
    ),
    "norm_backward": (
        (ROWS, ROWS, None, None, torch.ones(6, 1), None),
        {"op": "rms"},
        lambda: ROWS - ROWS * ROWS.square().mean(1, keepdim=True),
    ),
    "pool": ((X,), POOLING, lambda: F.avg_pool2d(X, (2, 3), 2)),
    "pool_backward": ((X, None), {"op": "average", "size": [12, 12], "filter": [2]}, lambda: F.interpolate(X, 12) / 4),
    "quantize": ((ROWS,), {"block": [1, 4]}, lambda: tilewave.quantize(ROWS, block=(1, 4))[0]),
    "route": ((ROWS, None), {"top_k": 2}, lambda: ROWS.topk(2).indices.int()),
    "sort_choices": (
        (CHOICES,),
        {"experts": 4},
        lambda: F.pad(CHOICES.flatten().bincount(minlength=4).cumsum(0), (1, 0)),
    ),
    "combine": ((ROWS, CHOICES, None), {}, lambda: ROWS[CHOICES].sum(1)),
    "expert_gradient": ((ROWS, ROWS, OFFSETS), {}, lambda: torch.stack([part.T @ part for part in ROWS.split([2, 4])])),
    "gated_norm_backward": (
        (*[ROWS[:, None]] * 3, ROWS[:1]),
        {},
        lambda: tilewave.gated_norm_backward(*[ROWS[:, None]] * 3, ROWS[:1])[0],
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_each_is_right_and_keeps_pytorchs_rules(name):
    tensors, keywords, expected = CALLS[name]
    found = getattr(torch.ops.tilewave, name)(*tensors, **keywords)[0]
    torch.testing.assert_close(found.float(), expected().float(), rtol=1e-4, atol=1e-4)
    if found.dtype.itemsize > 1:  # it cannot compare fp8
        torch.library.opcheck(OPERATORS[name], tensors, keywords)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"quantize", "route", "sort_choices"}))
def test_a_new_result_has_its_inputs_type(name, dtype):
    tensors, keywords, _ = CALLS[name]
    tensors = [tensor.to(dtype) if tensor is not None and tensor.is_floating_point() else tensor for tensor in tensors]
    if name == "norm_backward":
        tensors[4] = tensors[4].float()
    assert OPERATORS[name](*tensors, **keywords)[0].dtype is dtype


def test_shared_axes_stay_dynamic_and_others_compile_again():
    torch.compiler.reset()
    route = torch.compile(lambda x: torch.ops.tilewave.route(x, None, top_k=2), backend="aot_eager", dynamic=True)
    pool = torch.compile(
        lambda x: torch.ops.tilewave.pool(x, **POOLING)[0].flatten(), backend="aot_eager", dynamic=True
    )
    route(ROWS), pool(X)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert route(torch.randn(11, 8))[0].shape == (11, 2)
    assert len(pool(torch.randn(4, 8, 10, 10))) == 4 * 8 * 5 * 4


def test_a_gradient_is_refused():
    with pytest.raises(NotImplementedError, match="no backward"):
        torch.ops.tilewave.softmax(ROWS.clone().requires_grad_())[0].sum().backward()
