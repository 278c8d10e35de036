"""Scores the cost model of GEMM and convolution on timings that record.py made, and fits it to them."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from .model import H100, Card, Model, Question

TIMINGS = sorted(Path(__file__).with_name("timings").glob("*.txt"))

# Times, estimates and constants are all logarithms.
DOUBT = 0.025  # estimates this close are taken to share the choice
CONTENDERS = 0.25  # an instance's error counts less, the further its time lies above the best
UNTIMED = 0.15  # is taken to be lost by choosing an instance that was not timed
CHANGE_WEIGHT = 3e-4  # beside the losses from wrong choices and from errors
SHARED = {"launch_seconds", "latency_seconds"}  # other operators read these, so they stay as they are
NUDGE, LONGEST_STEP = 0.03, 0.25


def logarithms(values: Iterable[float]) -> torch.Tensor:
    return torch.tensor(list(values), dtype=torch.float64).log()


def read_timings(path: Path) -> list[tuple[Question, list[float]]]:
    """Each problem, with its instances' seconds."""
    found, card = [], H100
    for line in path.read_text().splitlines():
        subject, _, values = line.rpartition(":")
        if subject.startswith("card "):
            terabytes, _, mebibytes, _ = values.split()
            card = Card(float(terabytes) * 1e12, float(mebibytes) * 2**20)
            continue
        times = {name: float(time) / 1e6 for name, time in (pair.split("=") for pair in values.split())}
        found.append((Question(subject, list(times), card), list(times.values())))
    if not found:
        raise ValueError(f"{path} has no times")
    return found


class Timings:
    """Tables of (problem, instance), whose first instance stands for all that were not timed."""

    def __init__(self, model: Model, paths: list[Path]) -> None:
        found = [problem for path in paths for problem in read_timings(path)]
        self.model, self.questions = model, [question for question, _ in found]
        rows = [logarithms([torch.inf, *times]) for _, times in found]
        self.measured = pad_sequence(rows, batch_first=True, padding_value=torch.inf)

    @property
    def excess(self) -> torch.Tensor:
        excess = self.measured - self.measured.amin(1, keepdim=True)
        excess[:, 0] = UNTIMED
        return excess

    def estimate(self, constants: torch.Tensor) -> torch.Tensor:
        values, width = constants.exp().tolist(), self.measured.shape[1]
        rows = (self.model.estimate(values, question) for question in self.questions)
        return torch.tensor([row + [torch.inf] * (width - len(row)) for row in rows], dtype=torch.float64).log()

    def lost(self, estimates: torch.Tensor) -> torch.Tensor:
        """For each problem, how far the choice's time lies above the best."""
        return self.excess.gather(1, estimates.argmin(1, keepdim=True))[:, 0]

    def score(self, estimates: torch.Tensor) -> str:
        lost, untimed = self.lost(estimates), (estimates.argmin(1) == 0).sum()
        mean, worst = (100 * figure.expm1().item() for figure in (lost.mean(), lost.max()))
        return f"{len(lost)} choices are {mean:.1f}% slower than the best, {worst:.0f}% at worst; {untimed} are untimed"

    def loss(self, estimates: torch.Tensor) -> torch.Tensor:
        """A large loss counts for more, since it is the worst layer that users remember."""
        is_priced = estimates.isfinite()
        is_known = is_priced & self.measured.isfinite()
        excess, error = self.excess.where(is_priced, 0), (estimates - self.measured).where(is_known, 0)
        chances = (-estimates / DOUBT).softmax(1)
        weights = (-self.excess / CONTENDERS).where(is_known, -torch.inf).softmax(1)
        return (chances * excess * (1 + 2 * excess) + weights * error**2).sum(1).mean()


def fit(timings: Timings, rounds: int) -> torch.Tensor:
    """Each round takes the estimates to be linear in the constants, and descends within a step's length of them."""
    built = logarithms(timings.model.built.values())

    def loss(constants: torch.Tensor, estimates: torch.Tensor) -> torch.Tensor:
        return timings.loss(estimates) + CHANGE_WEIGHT * (constants - built).square().sum()

    def step(constants: torch.Tensor, estimates: torch.Tensor, slopes: torch.Tensor, reach: float) -> torch.Tensor:
        free = torch.zeros_like(constants, requires_grad=True)
        descent = torch.optim.Adam([free], lr=0.05)
        for _ in range(100):
            descent.zero_grad()
            change = reach * free.tanh()
            loss(constants + change, estimates + slopes @ change).backward()
            descent.step()
        return constants + reach * free.detach().tanh()

    constants, estimates = built, timings.estimate(built)
    for _ in range(rounds):
        print(timings.score(estimates), file=sys.stderr)
        nudges = zip(timings.model.built, NUDGE * torch.eye(len(constants)), strict=True)
        nudged = [estimates if name in SHARED else timings.estimate(constants + nudge) for name, nudge in nudges]
        slopes = (torch.stack(nudged, -1) - estimates[..., None]).nan_to_num(0, 0, 0) / NUDGE
        tried = [constants, *(step(constants, estimates, slopes, LONGEST_STEP * share) for share in (2, 1, 0.25))]
        constants, estimates = min(
            ((each, timings.estimate(each)) for each in tried), key=lambda pair: loss(*pair).item()
        )
    return constants


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=TIMINGS, metavar="TIMINGS", help="default: timings/")
    parser.add_argument("--rounds", type=int, default=0, help="of fitting, after which costs_h100.c is rewritten")
    arguments = parser.parse_args()
    try:
        model = Model()
        constants = fit(Timings(model, arguments.paths), arguments.rounds)
        for path in arguments.paths:
            timings = Timings(model, [path])
            print(f"{path.name}: {timings.score(timings.estimate(constants))}")
    except (OSError, ValueError) as error:
        print(f"fit.py: {error}", file=sys.stderr)
        return 2
    if arguments.rounds:
        model.write(constants.exp().tolist())
    return 0


if __name__ == "__main__":
    sys.exit(main())
