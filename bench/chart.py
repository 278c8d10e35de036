#!/usr/bin/env python3
"""Draws the CSV of compare.py as an SVG chart: each row's speed over its peer, on a logarithmic axis."""

import argparse
import csv
import html
import math
from pathlib import Path

LEFT, WIDTH, ROW, MARGIN = 170, 520, 18, 28


def chart(speeds: dict[str, float]) -> str:
    lowest = math.floor(math.log2(min(1.0, *speeds.values())))
    highest = math.ceil(math.log2(max(2.0, *speeds.values())))
    height = 2 * MARGIN + ROW * len(speeds)

    def x_of(speed: float) -> float:
        return round(LEFT + (math.log2(speed) - lowest) / (highest - lowest) * WIDTH, 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for tick in (2.0**power for power in range(lowest, highest + 1)):
        x, colour = x_of(tick), "black" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {MARGIN}V{height - MARGIN}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{MARGIN - 8}" text-anchor="middle">{tick:g}x</text>')
    for index, (name, speed) in enumerate(sorted(speeds.items(), key=lambda item: -item[1])):
        y, (left, right) = MARGIN + ROW * index, sorted((x_of(1), x_of(speed)))
        colour = "#2a6fb0" if speed >= 1 else "#c0502a"
        parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{html.escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y + 3}" width="{right - left:.1f}" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5:.1f}" y="{y + 13}">{speed:.2f}</text>')
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.csv")
    with parser.parse_args().results.open(newline="") as file:
        speeds = {row["name"]: float(row["peer_us"]) / float(row["ours_us"]) for row in csv.DictReader(file)}
    print(chart({name: speed for name, speed in speeds.items() if math.isfinite(speed)}))


if __name__ == "__main__":
    main()
