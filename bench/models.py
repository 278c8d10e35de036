#!/usr/bin/env python3
"""Times whole models before and after tilewave.torch.optimize, and the host time of one call."""

import argparse
import copy
import functools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))

import torch
from torch import nn

import tilewave
import tilewave.torch
from harness import networks
from harness.case import Call
from harness.measure import relative_error
from harness.timing import Clock, CpuClock, CudaClock


class Contest(NamedTuple):
    baseline: Callable[[torch.Tensor], torch.Tensor]
    ours: Callable[[torch.Tensor], torch.Tensor]
    make_input: Callable[[], torch.Tensor]


def convolutional(network: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> Contest:
    memory_format = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    baseline = networks.fold_batch_norms(copy.deepcopy(network.eval()))
    for module in baseline, network:
        module.to(dtype=dtype, memory_format=memory_format)  # type: ignore[call-overload]
    tilewave.torch.optimize(network)
    return Contest(baseline, network, lambda: torch.randn(shape, dtype=dtype).contiguous(memory_format=memory_format))


def resnet50(is_gpu: bool) -> Contest:
    return convolutional(networks.resnet50(), (64 if is_gpu else 4, 3, 224, 224), torch.half if is_gpu else torch.float)


def unet3d(is_gpu: bool) -> Contest:
    shape = (2, 4, 128, 128, 128) if is_gpu else (1, 4, 32, 32, 32)
    return convolutional(networks.UNet3d(), shape, torch.half if is_gpu else torch.float)


def mamba2(is_gpu: bool) -> Contest:
    """The 2.7B shape, without its output layer. The CPU gets one layer, on transformers' own PyTorch code."""
    from transformers.models.mamba2 import modeling_mamba2

    if is_gpu:
        from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

        modeling_mamba2.mamba2_chunk_scan = mamba_chunk_scan_combined
    shape = {"hidden_size": 2560, "num_heads": 80, "head_dim": 64, "n_groups": 1, "state_size": 128}
    config = modeling_mamba2.Mamba2Config(
        num_hidden_layers=64 if is_gpu else 1, chunk_size=256 if is_gpu else 32, **shape
    )
    baseline = modeling_mamba2.Mamba2Model(config).to(torch.bfloat16 if is_gpu else torch.float).eval()
    ours = copy.deepcopy(baseline)
    tilewave.torch.optimize(ours)

    def prefill(model: Any, tokens: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = model(tokens, use_cache=False).last_hidden_state
        return hidden

    make_tokens = functools.partial(torch.randint, config.vocab_size, (1, 8192 if is_gpu else 256))
    return Contest(functools.partial(prefill, baseline), functools.partial(prefill, ours), make_tokens)


MODELS = {"resnet50": resnet50, "unet3d": unet3d, "mamba2": mamba2}


def time_model(name: str, clock: Clock, device: str, with_compile: bool) -> None:
    with torch.device(device):
        contest = MODELS[name](device == "cuda")
        inputs = [contest.make_input() for _ in range(2)]
    tilewave.precompile(contest.ours, inputs[0])
    models = {"PyTorch": contest.baseline, "Tilewave": contest.ours}
    if with_compile:
        models["torch.compile"] = torch.compile(contest.baseline)
    rivals = [[functools.partial(model, x) for x in inputs] for model in models.values()]
    timings = clock.race(rivals, [clock.estimate(rival) for rival in rivals])
    for label, timing in zip(models, timings, strict=True):
        speed = timings[0].seconds / timing.seconds
        difference = relative_error(timing.last_result, timings[0].last_result.float())
        print(
            f"{name:10}{label:24}{timing.seconds * 1e3:9.2f} ms{speed:7.2f}x  difference {difference:.1e}", flush=True
        )


def time_host(device: str) -> None:
    """The problem is so small that the device keeps up, which leaves the host's time."""
    dtype, channels = (torch.half, 64) if device == "cuda" else (torch.float, 1)
    x, w = (torch.randn(n, 3, 3, channels, dtype=dtype, device=device).movedim(-1, 1) for n in (1, channels))
    calls: dict[str, Call] = {
        "F.conv2d": lambda: nn.functional.conv2d(x, w, padding=1),
        "tilewave.conv": lambda: tilewave.conv(x, w, padding=1),
        "tilewave.torch.conv2d": lambda: tilewave.torch.conv2d(x, w, padding=1),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(25):
        for name, call in calls.items():
            call().sum().item()
            start = time.perf_counter()
            for _ in range(200):
                call()
            times[name].append((time.perf_counter() - start) / 200)
    for name, seconds in times.items():
        print(f"{'host':10}{name:24}{statistics.median(seconds) * 1e6:9.2f} µs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)} and host; default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*MODELS, "host"}:
        parser.error(f"no model is named {unknown.pop()}")

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    clock = CudaClock() if arguments.device == "cuda" else CpuClock()
    for name in arguments.names or [*MODELS, "host"]:
        if name == "host":
            time_host(arguments.device)
        else:
            time_model(name, clock, arguments.device, not arguments.no_compile)


if __name__ == "__main__":
    main()
