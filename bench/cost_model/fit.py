#!/usr/bin/env python3
"""Scores the cost model of GEMM and convolution on the output of `tilewave run --all --json`, and fits it."""

import argparse
import ctypes
import json
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src" / "jit" / "costs_h100.c"  # it gives every member, in order
CONSTANT = re.compile(r"\.(\w+) = ([\d.e+-]+)")
FIGURES = {"name", "instance", "is_default", "verdict", "message", "time_us", "estimate_us", "tflops", "gbps"}
FIGURES |= {"roofline", "error", "samples", "device", "operator", "workspace_bytes"}  # the other keys are flags

# Times, estimates and constants are all logarithms.
DOUBT = 0.025  # estimates this close are taken to share the choice
CONTENDERS = 0.25  # an instance's error counts less, the further its time lies above the best
CHANGE_WEIGHT = 5e-4  # beside the losses from wrong choices and from errors
NUDGE, LONGEST_STEP = 0.03, 0.25


def logarithms(values: Iterable[float]) -> torch.Tensor:
    return torch.tensor(list(values), dtype=torch.float64).log()


class Model:
    def __init__(self) -> None:
        self.library = ctypes.CDLL(str(ROOT / "build" / "bench" / "libcost_model.so"))
        self.library.estimate.restype = ctypes.c_char_p
        found = CONSTANT.findall(SOURCE.read_text())
        self.names = [name for name, _ in found]
        self.cells = (ctypes.c_double * len(found)).in_dll(self.library, "fitted_costs")
        self.built = logarithms(float(value) for _, value in found)

    def set(self, constants: torch.Tensor) -> None:
        self.cells[:] = constants.exp().tolist()

    def estimate(self, constants: torch.Tensor, times: "Times") -> torch.Tensor:
        """(problem, instance); infinite where there is no time, or no estimate."""
        self.set(constants)
        seconds = torch.full_like(times.measured, torch.nan)
        for row, (command, instances) in zip(seconds, times.problems, strict=True):
            if failure := self.library.estimate(command, len(instances), instances, ctypes.c_void_p(row.data_ptr())):
                raise ValueError(failure.decode())
        return seconds.log().nan_to_num(nan=torch.inf)

    def write(self, constants: torch.Tensor) -> None:
        moved = zip(self.names, constants.exp().tolist(), (constants != self.built).tolist(), strict=True)
        values = {name: float(f"{value:.3g}") for name, value, has_moved in moved if has_moved}

        def spell(constant: re.Match[str]) -> str:
            name = constant[1]
            return f".{name} = {values[name]:g}".replace("e-0", "e-") if name in values else constant[0]

        SOURCE.write_text(CONSTANT.sub(spell, SOURCE.read_text()))


def read_times(path: Path) -> dict[str, dict[str, float]]:
    """Seconds, by command and instance."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for result in map(json.loads, path.read_text().splitlines()):
        if result["time_us"]:
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in result.items() if key not in FIGURES]
            command = shlex.join(["tilewave", result["operator"], *flags]) + "\n"
            found[command][result["instance"]] = result["time_us"] / 1e6
    if not found:
        raise ValueError(f"{path} has no times")
    return found


class Times:
    """Each file counts the same in the loss, so that a few rows that matter are not drowned."""

    def __init__(self, paths: list[Path]) -> None:
        files = [read_times(path) for path in paths]
        found = [problem for file in files for problem in file.items()]
        self.shares = torch.tensor([1 / len(file) / len(files) for file in files for _ in file])
        self.problems = [
            (command.encode(), (ctypes.c_char_p * len(times))(*map(str.encode, times))) for command, times in found
        ]
        rows = [logarithms(times.values()) for _, times in found]
        self.measured = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=torch.inf)
        self.excess = self.measured - self.measured.amin(1, keepdim=True)

    def score(self, estimates: torch.Tensor) -> str:
        lost = self.excess.gather(1, estimates.argmin(1, keepdim=True))
        mean, worst = (100 * figure.expm1().item() for figure in (lost.mean(), lost.max()))
        return f"on {len(lost)} problems the choice is {mean:.1f}% slower than the best, and {worst:.0f}% at worst"

    def loss(self, estimates: torch.Tensor) -> torch.Tensor:
        known = estimates.isfinite()
        excess, error = self.excess.where(known, 0), (estimates - self.measured).where(known, 0)
        chances = (-estimates / DOUBT).softmax(1)
        weights = (-self.excess / CONTENDERS).where(known, -torch.inf).softmax(1)
        return (self.shares[:, None] * (chances * excess + weights * error**2)).sum()


def fit(model: Model, times: Times, rounds: int) -> torch.Tensor:
    """Each round takes the estimates to be linear in the constants, and descends within a step's length of them."""

    def loss(constants: torch.Tensor, estimates: torch.Tensor) -> torch.Tensor:
        return times.loss(estimates) + CHANGE_WEIGHT * (constants - model.built).square().sum()

    constants, reach = model.built, LONGEST_STEP
    for _ in range(rounds):
        estimates = model.estimate(constants, times)
        print(times.score(estimates), file=sys.stderr)
        nudged = [model.estimate(constants + nudge, times) for nudge in NUDGE * torch.eye(len(constants))]
        slopes = (torch.stack(nudged, -1) - estimates[..., None]).nan_to_num(0, 0, 0) / NUDGE
        free = torch.zeros_like(constants, requires_grad=True)
        descent = torch.optim.Adam([free], lr=0.03)
        for _ in range(200):
            descent.zero_grad()
            step = reach * free.tanh()
            loss(constants + step, estimates + slopes @ step).backward()
            descent.step()
        tried = constants + reach * free.detach().tanh()
        if loss(tried, model.estimate(tried, times)) < loss(constants, estimates):
            constants = tried
        else:
            reach /= 2
    return constants


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", nargs="+", type=Path, metavar="TIMES.json")
    parser.add_argument("--rounds", type=int, default=0, help="of fitting, after which costs_h100.c is rewritten")
    arguments = parser.parse_args()
    try:
        model, times = Model(), Times(arguments.times)
        constants = fit(model, times, arguments.rounds)
        print(times.score(model.estimate(constants, times)))
    except (OSError, ValueError) as error:
        print(f"fit.py: {error}", file=sys.stderr)
        return 2
    if arguments.rounds:
        model.write(constants)
    return 0


if __name__ == "__main__":
    sys.exit(main())
