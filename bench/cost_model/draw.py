"""Prints a table of seeded random problems, to fit the cost model on or to test it: layers of real models, or GEMMs of
any shape."""

import argparse
import math
import random
from collections.abc import Callable, Iterator
from typing import TypeAlias

from . import layers

Row: TypeAlias = dict[str, object]

LEAST_PRODUCTS, MOST_PRODUCTS = 2e6, 6e10
MOST_ELEMENTS = 2e8


class Draw(random.Random):
    def size(self, least: int, most: int, *grains: int) -> int:
        grain = self.choice(grains)
        return grain * math.ceil(math.exp(self.uniform(math.log(least), math.log(most))) / grain)


def is_usual(products: int, elements: int, least: float = LEAST_PRODUCTS) -> bool:
    return least <= products <= MOST_PRODUCTS and elements <= MOST_ELEMENTS


def gemms(draw: Draw) -> Iterator[Row]:
    """M counts tokens, so it may be anything; the widths of layers are rounder."""
    while True:
        batch = draw.size(2, 32, 1) if draw.random() < 0.25 else 1
        m = draw.size(1, 64, 1) if draw.random() < 0.1 else draw.size(64, 32768, 1, 16, 128)
        n, k = (draw.size(64, 12288, 8, 64, 256) for _ in range(2))
        if is_usual(batch * m * n * k, batch * (m * n + m * k + n * k)):
            yield {"name": "random", "dtype": "bf16", "layout": "nt", "batch": batch, "m": m, "n": n, "k": k}


def linear_layers(draw: Draw) -> Iterator[Row]:
    """From decoding one token to a long prompt."""
    while True:
        name, shapes = layers.transformer(draw)
        for n, k in draw.sample(shapes, min(len(shapes), 2)):
            m = draw.size(1, 64, 1) if draw.random() < 0.3 else draw.size(64, 8192, 1, 16, 128)
            if is_usual(m * n * k, m * n + m * k + n * k, least=0):
                yield {"name": name, "dtype": "bf16", "layout": "nt", "batch": 1, "m": m, "n": n, "k": k}


def long_prompts(draw: Draw) -> Iterator[Row]:
    """Also the products that are large enough to throttle the card."""
    for row in linear_layers(draw):
        m = draw.size(512, 16384, 1, 16, 128)
        if m * int(str(row["n"])) * int(str(row["k"])) <= 5 * MOST_PRODUCTS and m * int(str(row["n"])) <= MOST_ELEMENTS:
            yield row | {"m": m}


def linear_gradients(draw: Draw) -> Iterator[Row]:
    """Of the input and of the weights, in turn."""
    for number, row in enumerate(linear_layers(draw)):
        m, n, k = row["m"], row["n"], row["k"]
        yield row | ({"layout": "tn", "m": n, "n": k, "k": m} if number % 2 else {"layout": "nn", "n": k, "k": n})


def convolutions(draw: Draw, shares: tuple[float, float, float] = (0.86, 0.09, 0.05)) -> Iterator[Row]:
    sources = dict(zip((layers.timm_model, layers.torchvision_model, layers.audio_model), shares, strict=True))
    while True:
        name, found = draw.choices(list(sources), list(sources.values()))[0](draw)
        for layer in draw.sample(found, min(len(found), 4)):
            n, dtype = 2 ** draw.randrange(8), draw.choice(("f16", "bf16"))
            pixels = n * math.prod(layer.size)
            positions = pixels // math.prod(layer.stride)
            products = positions * layer.k * layer.c // layer.groups * math.prod(layer.filter)
            if is_usual(products, pixels * layer.c + positions * layer.k, least=0):
                fields = {
                    key: value if isinstance(value, int) else spell(value) for key, value in layer._asdict().items()
                }
                yield {"name": name, "dtype": dtype, "n": n, **fields}


def spell(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents))


OPERATORS: dict[str, Callable[[Draw], Iterator[Row]]] = {
    "gemm": gemms,
    "linear": linear_layers,
    "prompt": long_prompts,
    "linear-gradient": linear_gradients,
    "conv": convolutions,
    "media": lambda draw: convolutions(draw, (0, 0.4, 0.6)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operator", choices=OPERATORS)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    for row, problem in zip(range(arguments.count), OPERATORS[arguments.operator](Draw(arguments.seed)), strict=False):
        if not row:
            print(*problem, sep=",")
        print(*(problem | {"name": f"{problem['name']}_{row}"}).values(), sep=",", flush=True)


if __name__ == "__main__":
    main()
