"""A call of Tilewave's, stripped to its allocations and its launch. Eager models are bound by host time."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
from torch import Tensor

import tilewave
from tilewave import Plan, _native
from tilewave._dispatch import WORKSPACE_ALIGNMENT, prepare
from tilewave._functions import function as operator_function
from tilewave._plans import _key_of

from . import _startup

SIGNATURES_KEPT = 4096

_C: Any = torch._C
# Inductor's allocators skip the dispatcher. They use the current device.
_ALLOCATORS = {"cpu": _C._dynamo.guards._empty_strided_cpu, "cuda": _C._dynamo.guards._empty_strided_cuda}

signature = _native.signature  # all that a launcher assumes of some tensors


class Launcher:
    """Repeats `function(*inputs, **keywords)` on other tensors of the same signatures.

    `results` are the tensors that it writes. `names` are the schema's for the tensors that a call is given and then
    for the results.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        keywords: dict[str, Any],
        results: Sequence[Tensor],
        names: Sequence[str],
    ) -> None:
        self.name = function.__name__
        self.key = operator, _, operands, *_ = _key_of(function, inputs, keywords)
        slots = [*operator.names, *operands]
        self.places = bytes(map(slots.index, names))
        self.gpu = results[0].device.index if results[0].is_cuda else None
        self.allocate = _ALLOCATORS[results[0].device.type]
        self.results = [partial(self.allocate, tuple(each.shape), each.stride(), each.dtype) for each in results]

    def start(self) -> Future[Plan]:
        """Plans on another thread."""
        return _startup.start(self.key)

    def finish(self) -> "Launcher":
        prepared = prepare(*self.key)
        self.plan, self.sizes = prepared.plan, prepared.sizes
        size = self.plan.workspace_size
        workspace = [partial(self.allocate, (size + WORKSPACE_ALIGNMENT,), (1,), torch.int8)] if size else []
        self.allocators = (*self.results, *workspace)
        return self

    def __call__(self, *tensors: Tensor | None) -> list[Tensor]:
        """Those that are None are passed over."""
        stream = 0
        if (gpu := self.gpu) is not None:
            if gpu != _C._cuda_getDevice():
                with torch.cuda.device(gpu):
                    return self(*tensors)
            stream = _C._cuda_getCurrentRawStream(gpu)
        return _native.launch(self.plan, self.sizes, self.places, self.allocators, stream, tensors)


def named_launcher(
    operator: str,
    inputs: dict[str, Any],
    keywords: dict[str, Any],
    results: dict[str, Tensor],
    operands: dict[str, Tensor] | None = None,
    made: Sequence[Tensor] = (),
) -> Launcher:
    """By the names in an operator's schema. A call is given the inputs that are not None, and then the operands.

    It returns tensors like `results`, or like `made`, of which those are views."""
    inputs = {name: tensor for name, tensor in inputs.items() if tensor is not None}
    keywords = keywords | inputs | results | ({"operands": operands} if operands else {})
    names = [*inputs, *(operands or ()), *results]
    if operator == "attention":  # whose function always makes its own log-sum-exp
        keywords["return_lse"] = keywords.pop("lse", None) is not None
    function = getattr(tilewave, operator) if operator.startswith("attention") else operator_function(operator)
    return Launcher(function, (), keywords, made or list(results.values()), names)
