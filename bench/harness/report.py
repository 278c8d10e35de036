"""Prints and stores results, and compares them with those of an earlier run."""

import csv
import math
import statistics
from pathlib import Path
from typing import TypeAlias

from .measure import Result

COLUMNS = ["family", "name", "ours_us", "peer_us", "error"]
Baseline: TypeAlias = dict[tuple[str, str], tuple[float, float]]  # (family, name): (our µs, the peer's)


def write_csv(path: Path, results: list[Result]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        writer.writerows([r.family, r.name, f"{r.ours_us:.2f}", f"{r.peer_us:.2f}", f"{r.error:.3e}"] for r in results)


def read_baseline(path: Path) -> Baseline:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="nan")
        if not set(COLUMNS) <= set(reader.fieldnames or ()):
            raise ValueError(f"{path}: a baseline has the columns that --csv writes, {','.join(COLUMNS)}")
        return {(row["family"], row["name"]): (float(row["ours_us"]), float(row["peer_us"])) for row in reader}


def _cell(value: float, width: int, form: str, unit: str = "") -> str:
    return ("" if math.isnan(value) else f" {value:{form}}{unit}").rjust(width)


class Report:
    """A row's speed is the peer's time over ours, and its gain is our time in the baseline over ours now."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline

    def _before(self, result: Result) -> tuple[float, float]:
        return self.baseline.get((result.family, result.name), (math.nan, math.nan))

    def _peer_us(self, result: Result) -> float:
        return result.peer_us if result.peer else self._before(result)[1]

    def _times(self, result: Result, ours_us: float) -> str:
        peer_us, before_us = self._peer_us(result), self._before(result)[0]
        text = _cell(ours_us, 10, ".1f") + _cell(peer_us, 10, ".1f") + _cell(peer_us / ours_us, 8, ".2f", "x")
        if self.baseline:
            text += _cell(before_us, 10, ".1f") + _cell(before_us / ours_us, 8, ".2f", "x")
        return text

    def print_header(self) -> None:
        before = f"{'was µs':>10}{'gain':>8}" if self.baseline else ""
        print(f"{'':22}{'ours µs':>10}{'peer µs':>10}{'speed':>8}{before}  error   peer's  instance", flush=True)

    def print_row(self, result: Result) -> None:
        if result.failure:
            print(f"{result.name:22} FAILED: {result.failure}", flush=True)
            return
        errors = f"{result.error:.1e}{_cell(result.peer_error, 8, '.1e')} {'' if result.is_right else 'WRONG '}"
        rivals = result.instance + (f" vs {result.peer}" if result.peer else "")
        print(f"{result.name:22}{self._times(result, result.ours_us)}  {errors}{rivals}", flush=True)
        for instance, (microseconds, error) in sorted(result.others.items(), key=lambda item: item[1]):
            print(f"{'':22}{self._times(result, microseconds)}  {error:.1e} {'':7} {instance}", flush=True)

    def print_means(self, results: list[Result]) -> None:
        for table in dict.fromkeys(result.table for result in results):
            rows = [result for result in results if result.table == table]
            right = [row for row in rows if row.is_right]
            speeds = self._summary("geometric mean", {row.name: self._peer_us(row) / row.ours_us for row in right})
            gains = self._summary("gain", {row.name: self._before(row)[0] / row.ours_us for row in right})
            print(f"{table}: {speeds}{gains}{len(right)} of {len(rows)} rows right")

    @staticmethod
    def _summary(label: str, ratios: dict[str, float]) -> str:
        known = {name: ratio for name, ratio in ratios.items() if ratio > 0}
        if not known:
            return ""
        worst = min(known, key=known.__getitem__)
        return f"{label} {statistics.geometric_mean(known.values()):.3f}x, worst {known[worst]:.2f}x ({worst}), "
