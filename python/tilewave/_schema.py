"""The library's description of each operator. src/schema/schema.h says what the fields mean."""

from collections.abc import Collection
from typing import Any, NamedTuple

from . import _native
from ._layout import Layout


class Tensor(NamedTuple):
    name: str
    type: str | None
    shape: str
    is_optional: bool
    is_output: bool
    is_updated: bool
    has_holes: bool


class Parameter(NamedTuple):
    name: str
    kind: str
    help: str | None
    fallback: str | None
    is_required: bool
    is_attribute: bool
    range: str | None  # the name of the size that a run may choose
    subject: str | None  # the tensor that an expression is over


class Described(NamedTuple):
    layout: Layout
    axes: tuple[tuple[str | None, int, int], ...]  # each is entry `index` of a parameter, `plus` a constant


class Schema:
    def __init__(self, name: str, help: str, positional: str | None, tensors: Any, parameters: Any) -> None:
        self.name, self.help, self.positional = name, help, positional
        self.tensors = {row[0]: Tensor(*row) for row in tensors}
        self.parameters = [Parameter(*row) for row in parameters]
        self.ranges = [parameter for parameter in self.parameters if parameter.range]

    def complete(self, problem: dict[str, Any], new_results: Collection[str] = ()) -> dict[str, Described]:
        """Checks the problem, and describes each of its tensors, with these new ones."""
        mask = sum(1 << place for place, name in enumerate(self.tensors) if name in new_results)
        tensors = _native.complete(self.name, problem, mask)
        return {name: Described(Layout(*layout), axes) for name, (layout, axes) in tensors.items()}


SCHEMAS = {row[0]: Schema(*row) for row in _native.schemas()}
