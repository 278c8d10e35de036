"""Reads workload tables. The header tells the operator."""

import csv
from pathlib import Path

from .attention import Attention
from .case import Case, matches
from .conv import Conv
from .gemm import Gemm
from .layers import Norm, Pool
from .memory import Memory
from .quantised import Quantised
from .ssd import Ssd

FAMILIES: tuple[type[Case], ...] = (Gemm, Pool, Conv, Ssd, Memory, Norm, Attention, Quantised)


def _read_table(path: Path, device: str) -> list[Case]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        family = next((family for family in FAMILIES if family.columns <= set(reader.fieldnames or ())), None)
        if family is None:
            raise ValueError(f"{path}: the header is that of no operator")
        try:
            return [family(path, row, device) for row in reader]
        except ValueError as error:
            raise ValueError(f"{path}:{reader.line_num}: {error}") from None


def read_cases(paths: list[Path], device: str, names: str | None, dtypes: str | None) -> list[Case]:
    cases = [case for path in paths for case in _read_table(path, device)]
    for pattern in names.split(",") if names else ():
        if not any(matches(case.name, pattern) for case in cases):
            raise ValueError(f"no row is named {pattern}")
    return [case for case in cases if matches(case.name, names or "*") and matches(case.row["dtype"], dtypes or "*")]
