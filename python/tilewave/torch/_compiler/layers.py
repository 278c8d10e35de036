"""ATen's norms and pooling as ours. One more operator is one more row of ROWS.

They stay whole until `take` has decided. What it leaves is taken apart as Inductor would have done.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from .. import _policy
from .._calls import max_pooling
from . import fused
from .expressions import CASTS
from .graphs import aten, base, channels_last, in_order, is_pointwise, results, users, value

Results: TypeAlias = Sequence[Tensor | None]  # those of the ATen operator


class Row(NamedTuple):
    what: str
    run: Callable[..., Results]  # of the results that are wanted, and the operator's arguments
    kept: int | None = None  # for a gradient: an argument that the forward pass made


def _image(x: Tensor) -> Tensor:
    return in_order(x, channels_last(x.ndim))


def _norm(x: Tensor, weight: Any, bias: Any, is_saved: bool, shape: Sequence[int], **keywords: Any) -> Results:
    made = {"out": fused.like(x)}
    if is_saved:
        made |= dict.fromkeys(["saved_mean", "saved_rstd"], fused.Result(shape, range(len(shape)), torch.float32))
    out, *statistics = fused.call_layer("norm", {"x": x, "weight": weight, "bias": bias}, {}, keywords, made)
    return out, *(statistics or (None, None))


def _norm_backward(wanted: Sequence[bool], shape: Sequence[int], inputs: dict[str, Any], **keywords: Any) -> Results:
    x, weight = inputs["x"], inputs["weight"]
    parameter = fused.Result(shape, range(len(shape)), (x if weight is None else weight).dtype)
    made = {"out": fused.like(x)} | dict.fromkeys(["dweight", "dbias"] if any(wanted[1:]) else [], parameter)
    inputs |= {name: inputs[name].float() for name in ("mean", "rstd")}
    dx, *others = fused.call_layer("norm_backward", inputs, {}, keywords, made)
    return dx, *(others or (None, None))


def _group_norm(wanted: Sequence[bool], x: Tensor, weight: Any, bias: Any, *sizes: Any) -> Results:
    *_, groups, eps = sizes
    return _norm(_image(x), weight, bias, any(wanted[1:]), (x.shape[0], groups), op="group", groups=groups, eps=eps)


def _group_norm_backward(
    wanted: Sequence[bool], dy: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Any, *sizes: Any
) -> Results:
    inputs = {"dy": _image(dy), "x": _image(x), "weight": weight, "mean": mean, "rstd": rstd}
    return _norm_backward(wanted, x.shape[1:2], inputs, op="group", groups=sizes[-2])


def _batch_norm(wanted: Sequence[bool], x: Tensor, weight: Any, bias: Any, *others: Any) -> Results:
    running_mean, running_variance, _, momentum, eps = others
    out, mean, rstd = _norm(_image(x), weight, bias, True, x.shape[1:2], op="batch", eps=eps)
    assert mean is not None
    assert rstd is not None
    count = x.shape[0] * math.prod(x.shape[2:])
    variance = ((rstd * rstd).reciprocal() - eps).clamp_min(0) * count / (count - 1)
    updates = (running_mean, mean), (running_variance, variance)
    return out, mean, rstd, *(momentum * new + (1 - momentum) * old.float() for old, new in updates)


def _batch_norm_backward(wanted: Sequence[bool], dy: Tensor, x: Tensor, weight: Any, *others: Any) -> Results:
    _, _, mean, rstd, *_ = others
    inputs = {"dy": _image(dy), "x": _image(x), "weight": weight, "mean": mean, "rstd": rstd}
    return _norm_backward(wanted, x.shape[1:2], inputs, op="batch")


def _pooled(x: Tensor, size: Sequence[int], dtype: torch.dtype) -> fused.Result:
    return fused.Result((*x.shape[:2], *size), channels_last(x.ndim), dtype)


def _max_pool(wanted: Sequence[bool], x: Tensor, *settings: Any) -> Results:
    size = aten.max_pool2d_with_indices(x, *settings)[0].shape[2:]
    made = {"out": _pooled(x, size, x.dtype)} | ({"indices": _pooled(x, size, torch.int32)} if wanted[1] else {})
    return *fused.call_layer("pool", {"x": _image(x)}, {}, max_pooling(*settings), made), None


def _max_pool_backward(wanted: Sequence[bool], dy: Tensor, x: Tensor, *others: Any) -> Results:
    *settings, indices = others
    inputs = {"dy": _image(dy), "indices": _image(indices)}
    made = {"out": _pooled(x, x.shape[2:], x.dtype)}
    return fused.call_layer("pool_backward", inputs, {}, max_pooling(*settings), made)


ROWS: dict[Any, Row] = {
    aten.native_group_norm.default: Row("group norm", _group_norm),
    aten.native_group_norm_backward.default: Row("group norm's gradient", _group_norm_backward, 2),
    aten._native_batch_norm_legit_functional.default: Row("batch norm", _batch_norm),
    aten.native_batch_norm_backward.default: Row("batch norm's gradient", _batch_norm_backward, 5),
    aten.max_pool2d_with_indices.default: Row("max pooling", _max_pool),
    aten.max_pool2d_with_indices_backward.default: Row("max pooling's gradient", _max_pool_backward, 7),
}
# Ours take these into their epilogue, and their gradients need only the result.
_PLAIN_USES = (aten.relu.default, aten.add.Tensor, aten.clone.default)


def _maker(node: Any) -> Node:
    """The operator of which a node is one result."""
    return (base(node).all_input_nodes or [node])[0]


def source(node: Node) -> Node:
    """An argument before PyTorch made it contiguous, or before one of our results got ATen's type."""
    while node.target is aten.clone.default or (node.target in CASTS and _maker(node.args[0]).target is fused.LAYER):
        node = node.all_input_nodes[0]
    return node


def refusal(node: Node) -> str | None:
    """Why Inductor keeps one of ROWS, or None."""
    row = ROWS[node.target]
    if row.kept is not None:
        maker = isinstance(kept := node.args[row.kept], Node) and _maker(kept)
        return None if maker and maker.target in ROWS and not refusal(maker) else "its forward pass was left"
    tensors = [tensor for tensor in map(value, node.all_input_nodes) if isinstance(tensor, Tensor)]
    if reason := _policy.unfit_layer(*tensors) or _policy.layer_loss(row.what, tensors[0], _policy.Use.FUSED):
        return reason
    if row.run is _max_pool and tensors[0].ndim != 4:
        return "its input has no batch axis"
    if row.run is _batch_norm and not node.args[5]:
        return "its statistics are given"
    if any(isinstance(setting, Node) for setting in tree_leaves(node.args[1 if row.run is _max_pool else 6 :])):
        return "its settings are dynamic"
    made = results(node)
    after = [user for out in made.get(0, ()) for user in users(out) if is_pointwise(user)]
    if row.run is not _max_pool and len(made) > 1 and any(user.target not in _PLAIN_USES for user in after):
        return "Inductor spares the backward pass from storing the input of its activation"
    return None if 0 in made else "its result is unused"
