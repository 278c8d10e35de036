"""From the ways in which mamba-ssm marks sequences, to cu_seqlens and slots; and operators that carry a state."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _library
from ._library import define_without_backward, readable


class Packing:
    """`keywords` describe the sequences of the tensors that `tokens` gives.

    With `seq_idx`, the batch rows lie end to end. A row's state enters its sequence 0, and leaves its last one.
    """

    def __init__(self, initial_states: Tensor | None, seq_idx: Tensor | None, cu_seqlens: Tensor | None) -> None:
        self.keywords: dict[str, Any] = {"initial_states": readable(initial_states), "cu_seqlens": cu_seqlens}
        self.joins_rows = cu_seqlens is None and seq_idx is not None and seq_idx.numel() > 0
        self.write_slots = read_slots = None
        if self.joins_rows and seq_idx is not None:
            batch, length = seq_idx.shape
            is_start = torch.nn.functional.pad(seq_idx[:, 1:] != seq_idx[:, :-1], (1, 0), value=True)
            rows, tokens = is_start.nonzero(as_tuple=True)
            offsets = torch.nn.functional.pad(rows * length + tokens, (0, 1), value=batch * length)
            read_slots = torch.where((tokens == 0) & (seq_idx[rows, tokens] == 0), rows, -1)
            self.write_slots = torch.where(offsets[1:] % length == 0, rows, -1)
            self.keywords["cu_seqlens"] = offsets
        elif cu_seqlens is not None and initial_states is not None:  # a sequence past the last state starts at zero
            read_slots = torch.arange(len(cu_seqlens) - 1, device=cu_seqlens.device)
        self.keywords["read_slots"] = None if initial_states is None else read_slots

    def tokens(self, tensor: Any) -> Any:
        return readable(tensor.flatten(0, 1)[None] if self.joins_rows and tensor is not None else tensor)

    def forward(self, final_states: Tensor) -> dict[str, Any]:
        """The keywords of a call that writes these, and does not start from them."""
        keywords = self.keywords | {"states": final_states, "write_slots": self.write_slots}
        if keywords["initial_states"] is None:
            sequences = len(final_states if self.write_slots is None else self.write_slots)
            keywords["read_slots"] = torch.full((sequences,), -1, device=final_states.device)
        return keywords

    def backward(self, d_final_states: Tensor | None) -> dict[str, Any]:
        slots = None if d_final_states is None else self.write_slots
        return self.keywords | {"d_final_states": d_final_states, "write_slots": slots}

    def by_slot(self, gradient: Tensor) -> Tensor:
        """The gradient of the initial states, from each sequence's. No slot is read twice."""
        slots, count = self.keywords["read_slots"], len(self.keywords["initial_states"])
        if slots is None:
            return gradient
        places = torch.where((slots >= 0) & (slots < count), slots, count)
        return gradient.new_zeros(count + 1, *gradient.shape[1:]).index_copy_(0, places, gradient)[:count]


def check_seq_idx(seq_idx: Tensor | None, tokens: Sequence[int]) -> None:
    if seq_idx is not None and tuple(seq_idx.shape) != tuple(tokens):
        raise ValueError(f"seq_idx has shape {tuple(seq_idx.shape)}, but x has {tuple(tokens)} tokens")


def _is_differentiable(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def define_with_states(
    name: str,
    arguments: str,
    run: Callable[..., tuple[Tensor, Tensor]],
    fake: Callable[..., tuple[Tensor, Tensor]],
    run_backward: Callable[..., list[Tensor]],
    new_gradient: Callable[..., Tensor] = lambda x, *others: x.new_empty(x.shape),
) -> Callable[..., tuple[Tensor, Tensor]]:
    """Defines an operator that returns `y` and the final states, and NAME_backward.

    `run_backward(dy, d_final_states, *arguments)` returns a gradient for each floating tensor. The first is like
    `new_gradient(*arguments)`, and the others are contiguous.
    """

    def fake_backward(dy: Tensor, d_final_states: Tensor | None, x: Tensor, *others: Any) -> list[Tensor]:
        return [
            new_gradient(x, *others),
            *(value.new_empty(value.shape) for value in others if _is_differentiable(value)),
        ]

    operator: Callable[..., Any] = _library._define(f"{name}({arguments}) -> (Tensor, Tensor)", run, fake)
    backward_operator = define_without_backward(
        f"{name}_backward(Tensor dy, Tensor? d_final_states, {arguments}) -> Tensor[]", run_backward, fake_backward
    )

    def remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(value if isinstance(value, Tensor) else None for value in inputs))
        ctx.settings = [None if isinstance(value, Tensor) else value for value in inputs]

    def backward(ctx: Any, dy: Tensor | None, d_final_states: Tensor | None) -> tuple[Tensor | None, ...]:
        inputs = [
            other if saved is None else saved for saved, other in zip(ctx.saved_tensors, ctx.settings, strict=True)
        ]
        gradients = iter(backward_operator(torch.zeros_like(inputs[0]) if dy is None else dy, d_final_states, *inputs))
        return tuple(next(gradients) if _is_differentiable(value) else None for value in inputs)

    torch.library.register_autograd(f"tilewave::{name}", backward, setup_context=remember, lib=_library._library)
    return operator
