"""The results of a backward pass over sequences: a dict with a gradient for each floating input that is there."""

from collections.abc import Sequence
from typing import Any

from ._dispatch import Request


class Gradients:
    """Takes the schema's name for each input, by its name in Python and in the order of the results."""

    def __init__(self, **tensors: str) -> None:
        self.tensors = tensors

    def describe(self, request: Request) -> dict[str, Any]:
        problem: dict[str, Any] = dict(request.arrays)
        for name in self.tensors.values():
            if layout := request.arrays.get(name):
                is_state = name == "initial_states"
                slots = request.arrays.get("read_slots") if is_state else None
                shape = (*slots.shape, *layout.shape[1:]) if slots else layout.shape
                gradient = f"d_{name}" if is_state else f"d{name}"
                problem[gradient] = request.output(gradient, shape, layout.dtype)
        return problem

    def given(self, out: dict[str, Any] | None) -> list[Any]:
        if out and not out.keys() <= self.tensors.keys():
            raise ValueError(f"out has the keys {list(out)}, but each must be one of {list(self.tensors)}")
        return [out.get(name) if out else None for name in self.tensors]

    def named(self, results: Sequence[Any]) -> dict[str, Any]:
        return {name: result for name, result in zip(self.tensors, results, strict=True) if result is not None}
