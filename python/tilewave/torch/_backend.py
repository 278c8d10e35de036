"""The backend of `torch.compile(model, backend="tilewave")`. PyTorch finds it through the package's entry point."""

from collections.abc import Sequence
from typing import Any

import torch

from ._report import Entry, Report


class Backend:
    """Runs a graph's products on Tilewave, with the pointwise work around them, and has Inductor compile the rest.

    Without `inductor` the rest runs operator by operator, which is slow but compiles at once.
    """

    __name__ = "tilewave"

    def __init__(self, *, inductor: bool = True) -> None:
        self.inductor = inductor
        self.entries: dict[Entry, None] = {}
        self.report = Report(self.entries.keys)

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> Any:
        from . import _compiler  # importing Inductor takes seconds

        if not self.inductor:
            return _compiler.compile_eagerly(graph, inputs, self.entries)
        return _compiler.compile_with_inductor(graph, inputs, self.entries, mode, options)

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        self.entries.clear()
        reset_cudagraph_trees()


backend = Backend()
