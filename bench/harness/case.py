"""What a family of operators tells the harness about one row of a table."""

import abc
import fnmatch
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeAlias

import torch

import tilewave

Inputs: TypeAlias = tuple[torch.Tensor, ...]
Outputs: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
Call: TypeAlias = Callable[[], Any]
Binder: TypeAlias = Callable[[Inputs], Call]  # does the untimed work, such as a change of layout

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "i8": torch.int8,
}

# A result is right when its relative error is within this, or within twice the peer's.
ERROR_BOUNDS = {
    "f16": 2**-11,
    "bf16": 2**-8,
    "tf32": 2**-10,
    "f32": 2**-18,
    "f64": 2**-47,
    "f8e4m3": 2**-8,
    "f8e5m2": 2**-8,
    "i8": 0.0,
}


def matches(name: str, patterns: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split(","))


class Case(abc.ABC):
    suffix: ClassVar[str] = ""  # what this form of a row adds to the name of its table
    columns: ClassVar[frozenset[str]]  # a table whose header has these is this operator's
    peer_computes_result: ClassVar[bool] = True
    is_quick: ClassVar[bool] = False

    def __init__(self, path: Path, row: dict[str, str], device: str) -> None:
        self.path, self.row, self.name = path, row, row["name"]
        self.family, self.table = path.stem + self.suffix, f"{path.with_suffix('')}{self.suffix}"
        self.our_device, self.device = device, device.partition(":")[0]  # ours may name a tier: "cuda:0:sm80"
        if row["dtype"] not in DTYPES:
            raise ValueError(f"dtype is {row['dtype']!r}, but must be one of {', '.join(DTYPES)}")
        self.dtype, self.error_bound = DTYPES[row["dtype"]], ERROR_BOUNDS[row["dtype"]]
        self.is_tf32 = row["dtype"] == "tf32"
        self.precision: Literal["tf32"] | None = "tf32" if self.is_tf32 else None
        self.wide_dtype = torch.float32 if self.dtype.is_floating_point and self.dtype.itemsize < 4 else torch.float64

    @classmethod
    def has_row(cls, row: dict[str, str]) -> bool:
        """Whether the row has this form."""
        return True

    def integers(self, column: str) -> tuple[int, ...]:
        return tuple(map(int, self.row[column].split("x")))

    def random(self, *shape: int) -> torch.Tensor:
        if self.device == "offline":  # it only compiles
            return torch.empty(shape, dtype=self.dtype)
        if not self.dtype.is_floating_point:
            return torch.randint(-128, 128, shape, dtype=self.dtype, device=self.device)
        drawn = torch.bfloat16 if self.dtype.itemsize == 1 else self.dtype
        return torch.randn(shape, dtype=drawn, device=self.device).to(self.dtype)

    @abc.abstractmethod
    def make_inputs(self) -> Inputs:
        """One set of random inputs."""

    @abc.abstractmethod
    def ours(self, inputs: Inputs) -> Outputs: ...

    @abc.abstractmethod
    def peers(self) -> dict[str, Binder]:
        """Every way that another library offers. The fastest counts."""

    @abc.abstractmethod
    def reference(self, inputs: Inputs) -> Outputs:
        """The result in a higher precision."""

    def plan(self, inputs: Inputs) -> tilewave.Plan:
        return tilewave.plan(self.ours, inputs)

    @staticmethod
    def other_instances(plan: tilewave.Plan, patterns: str | None) -> list[str]:
        usable = [name for name, refusal in plan.candidates.items() if refusal is None and name != plan.instance]
        return [name for name in usable if patterns and matches(name, patterns)]
