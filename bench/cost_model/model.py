"""The library's cost model of GEMM and convolution on sm90, with constants that can be changed."""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src" / "jit" / "costs_h100.c"  # it gives every member, in order
CONSTANT = re.compile(r"\.(\w+) = ([\d.e+-]+)")


class Card(NamedTuple):
    bytes_per_second: float
    cache_bytes: float


H100 = Card(3.35e12, 50 * 2**20)


class Question:
    """A problem, as the flags of its command, and the instances to price."""

    def __init__(self, flags: str, instances: Sequence[str], card: Card = H100) -> None:
        self.card = card
        self.command = f"tilewave {flags}\n".encode()
        self.instances = (ctypes.c_char_p * len(instances))(*map(str.encode, instances))


class Model:
    def __init__(self) -> None:
        self.library = ctypes.CDLL(str(ROOT / "build" / "bench" / "libcost_model.so"))
        self.library.estimate.restype = ctypes.c_char_p
        self.built = {name: float(value) for name, value in CONSTANT.findall(SOURCE.read_text())}
        self.cells = (ctypes.c_double * len(self.built)).in_dll(self.library, "fitted_costs")
        self.card = (ctypes.c_double * 2).in_dll(self.library, "card")

    def estimate(self, constants: Sequence[float], question: Question) -> list[float]:
        """Seconds: the least for any other instance, then those for each. Infinite if there is none, or it refuses."""
        self.cells[:] = list(constants)
        self.card[:] = list(question.card)
        seconds = (ctypes.c_double * (1 + len(question.instances)))()
        if failure := self.library.estimate(question.command, len(question.instances), question.instances, seconds):
            raise ValueError(failure.decode())
        return list(seconds)

    def write(self, constants: Sequence[float]) -> None:
        """Rewrites those that differ in their first three digits."""
        values = {name: float(f"{value:.3g}") for name, value in zip(self.built, constants, strict=True)}

        def spell(constant: re.Match[str]) -> str:
            name = constant[1]
            is_same = values[name] == float(f"{self.built[name]:.3g}")
            return constant[0] if is_same else f".{name} = {values[name]:g}".replace("e-0", "e-")

        SOURCE.write_text(CONSTANT.sub(spell, SOURCE.read_text()))
