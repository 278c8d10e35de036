"""Descriptions of the examples' kernels and of those in kernels/, and a way to run them on every kind of target."""

from pathlib import Path

import torch

from tilewave.kernel import Crew, Kernel, Product, Ring, Schedule, Size, Sums, Tensor, Tile

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/kernels"
KERNELS = Path(__file__).resolve().parent / "kernels"
SIMULATORS = ["sim:sm90", "sim:sm100", "sim:sm80", "sim:gfx942", "sim:gfx1100"]


def integers(*shape, dtype=torch.float16):
    values = torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu")
    return values.to(torch.get_default_device(), dtype)


def plain(body, *tensors, **names):
    """A kernel without tiles, whose last tensor is its output."""
    *inputs, out = tensors
    source = f'#include "tile/api.h"\nTW_KERNEL(plain) {{\n{body}\n}}\n'
    return Kernel(source, [*map(Tensor, inputs), Tensor(out, is_output=True)], **names)


def attention(side, is_causal):
    rings = {"Q": "QUERIES", "K": "KEYS", "V": "VALUES"}
    return Kernel(
        EXAMPLES / "attention.c",
        [Tensor(name, is_output=name == "OUT", sizes={-2: "tokens"}) for name in (*rings, "OUT")],
        constants={"CAUSAL": is_causal},
        scalars=["scale"],
        sizes=[Size("tokens", 1, 8192)],
        crews=[Crew("LOAD", 4), Crew("MATH", side // 16)],
        rings=[Ring(ring, "LOAD MATH", stages=1 if tile == "Q" else None) for tile, ring in rings.items()],
        tiles=[*(Tile(tile, side, 128, ring=ring) for tile, ring in rings.items()), Tile("OUT", sums="O")],
        sums=[Sums("S", "MATH", side, side, joins_rows=True), Sums("O", "MATH", side, 128)],
        products=[Product("SCORE", "S", "Q", "K"), Product("MIX", "O", "S", "V^T")],
    )


def gemm(depth=32, rows=64, copies=1, stages=None, precision=None, **schedule):
    return Kernel(
        EXAMPLES / "gemm.c",
        [
            Tensor("A", sizes={-2: "m"}),
            Tensor("B"),
            Tensor("OUT", is_output=True, sizes={-2: "m"}),
        ],
        scalars=["alpha"],
        sizes=[Size("m", 0, 4096)],
        crews=[Crew("LOAD", 4), Crew("MATH", rows // 16, copies=copies, alternates=copies > 1, takes_turns=copies > 1)],
        rings=[Ring("RING", "LOAD MATH", stages=stages)],
        tiles=[Tile("A", rows, depth, ring="RING"), Tile("B", 64, depth, ring="RING"), Tile("OUT", sums="SUMS")],
        sums=[Sums("SUMS", "MATH", rows, 64)],
        products=[Product("PRODUCT", "SUMS", "A", "B")],
        precision=precision,
        schedule=Schedule("OUT", "PRODUCT", **schedule),
    )


RELAY = Kernel(
    KERNELS / "relay.c",
    [Tensor("X", sizes={0: "rows"}), Tensor("W"), Tensor("SCALE"), Tensor("Y", is_output=True, sizes={0: "rows"})],
    arguments=["end"],
    sizes=[Size("rows", 1, 4096)],
    crews=[Crew("LOAD", 2), Crew("MATH", 4), Crew("STORE", 1)],
    rings=[Ring("RING", "LOAD MATH STORE", stages=2)],
    tiles=[
        Tile("X", 64, 64, ring="RING"),
        Tile("SCALE", 1, 64, ring="RING"),
        Tile("Y", 64, 64, ring="RING", reuses="X", is_sent=True, is_clipped=True),
        Tile("W", 64, 64, dtype="float16"),
    ],
    sums=[Sums("SUMS", "MATH", 64, 64)],
    products=[Product("PRODUCT", "SUMS", "X", "W")],
)

TURNS = Kernel(
    KERNELS / "turns.c",
    [Tensor("A", sizes={-1: "depth"}), Tensor("B", sizes={-1: "depth"}), Tensor("OUT", is_output=True)],
    sizes=[Size("depth", 1, 4096)],
    crews=[Crew("LOAD", 4), Crew("MATH", 4, copies=2, takes_turns=True)],
    rings=[Ring("RING", "LOAD MATH", stages=2)],
    tiles=[Tile("A", 64, 32, ring="RING", count=2), Tile("B", 64, 32, ring="RING"), Tile("OUT", sums="SUMS")],
    sums=[Sums("SUMS", "MATH", 64, 64)],
    products=[Product("PRODUCT", "SUMS", "A", "B")],
)
