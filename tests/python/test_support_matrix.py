"""Holds docs/support.md against the instance tables. Run this file as a script to rewrite the page's matrix."""

import re
from pathlib import Path

import torch

import tilewave
from tilewave._layout import COMMON_NAMES

PAGE = Path(__file__).parents[2] / "docs" / "support.md"
MARKER = "<!-- The rest is generated: PYTHONPATH=build/python python3 tests/python/test_support_matrix.py -->\n"


def image(n, channels, dtype):
    return torch.empty(n, 8, 8, channels, dtype=dtype).movedim(-1, 1)


def ssd_inputs(dtype):
    x, dt, b = (torch.empty(1, 256, *tail, dtype=dtype) for tail in [(4, 64), (4,), (1, 128)])
    return x, dt, torch.empty(4), b, b


PACKED = tilewave.pack_weights(
    "mxfp4", torch.zeros(64, 1, 16, dtype=torch.uint8), torch.zeros(64, 1, dtype=torch.uint8)
)
OPERATORS = {
    "GEMM": lambda t, **to: tilewave.gemm(torch.empty(64, 64, dtype=t), torch.empty(64, 64, dtype=t).T, **to),
    "grouped GEMM": lambda t, **to: tilewave.gemm(
        torch.empty(64, 64, dtype=t), torch.empty(2, 64, 64, dtype=t).mT, group_offsets=torch.arange(3), **to
    ),
    "block scales": lambda t, **to: tilewave.gemm(
        *[torch.empty(64, 64, dtype=t)] * 2, a_scales=torch.empty(64, 1), **to
    ),
    "packed weights": lambda t, **to: tilewave.gemm(torch.empty(64, 32, dtype=t), PACKED, **to),
    "gates": lambda t, **to: tilewave.gemm(b := torch.empty(64, 64, dtype=t), b, gate=b, **to),
    "convolution": lambda t, **to: tilewave.conv(image(2, 64, t), image(64, 64, t), **to),
    "transposed convolution": lambda t, **to: tilewave.conv_transpose(image(2, 64, t), image(64, 64, t), **to),
    "filter gradient": lambda t, **to: tilewave.conv_filter_gradient(image(2, 64, t), image(2, 64, t), 1, **to),
    "attention": lambda t, **to: tilewave.attention(*[torch.empty(1, 256, 4, 64, dtype=t)] * 3, **to),
    "SSD": lambda t, **to: tilewave.ssd(*ssd_inputs(t), **to),
    "SSD's gradients": lambda t, **to: tilewave.ssd_backward(ssd_inputs(t)[0], *ssd_inputs(t), **to),
    "causal convolution": lambda t, **to: tilewave.causal_conv(
        torch.empty(1, 64, 64, dtype=t), torch.empty(64, 4), **to
    ),
    "norms": lambda t, **to: tilewave.layer_norm(torch.empty(64, 64, dtype=t), **to),
    "softmax": lambda t, **to: tilewave.softmax(torch.empty(64, 64, dtype=t), **to),
    "pooling": lambda t, **to: tilewave.max_pool(image(2, 64, t), 1, **to),
    "reduce": lambda t, **to: tilewave.reduce(torch.empty(64, 64, dtype=t), "sum", 1, **to),
    "permute": lambda t, **to: tilewave.permute(torch.empty(64, 64, dtype=t), (1, 0), **to),
}


def has_instance(operator, dtype, target):
    device = target if target == "cpu" else f"offline:{target}"
    try:
        with tilewave.plan_options(no_compile=True):
            tilewave.plan(operator, getattr(torch, COMMON_NAMES[dtype]), device=device)
    except ValueError:
        return False
    except RuntimeError as error:  # there is one, but it is not in the cache
        if "no_compile" not in str(error):
            raise
    return True


def gpu_targets():
    try:
        tilewave.device("offline:none")
    except (ValueError, RuntimeError) as error:
        return re.findall(r"\b(?:sm|gfx)\d\w+", str(error))


def operators_by_types(target):
    found = {}
    for name, operator in OPERATORS.items():
        types = [dtype for dtype in COMMON_NAMES if has_instance(operator, dtype, target)]
        found.setdefault("all" if len(types) == len(COMMON_NAMES) else ", ".join(types), []).append(name)
    return tuple(f"{', '.join(names)} | {types}" for types, names in found.items() if types)


def matrix(preamble):
    """Targets share rows if they have the same instances and have been checked in the same way."""
    rows = re.findall(r"^\| (.+?) \| (\w[\w ]*?) \|", preamble, re.MULTILINE)
    checked = {name: how for names, how in rows for name in re.findall(r"`(\w+)`", names)}
    groups = {}
    for target in ["cpu", *gpu_targets()]:
        groups.setdefault((checked[target], operators_by_types(target)), []).append(f"`{target}`")
    text = "\n| Targets | Checked | Operators | Input types |\n|---|---|---|---|\n"
    for (how, (first, *others)), targets in groups.items():
        text += f"| {', '.join(targets)} | {how} | {first} |\n" + "".join(f"| | | {line} |\n" for line in others)
    return text


def test_the_page_is_current():
    preamble, _, written = PAGE.read_text().partition(MARKER)
    assert written == matrix(preamble)


if __name__ == "__main__":
    preamble = PAGE.read_text().partition(MARKER)[0]
    PAGE.write_text(preamble + MARKER + matrix(preamble))
