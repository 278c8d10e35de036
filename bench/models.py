#!/usr/bin/env python3
"""Times stock models: the backend against torch.compile, and tilewave.torch.optimize against eager PyTorch."""

import argparse
import functools
import statistics
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))

import torch
from torch import Tensor, nn

import tilewave
import tilewave.torch
from harness.case import Call
from harness.measure import relative_error
from harness.networks import NETWORKS, TRAINED
from harness.timing import Clock, CpuClock, CudaClock, Timing

CASES = [*NETWORKS, *(f"{name}-training" for name in TRAINED)]
ROUTES = ("compiled", "eager")


class WallClock(CpuClock):
    """Eager calls on a GPU, host time included. A turn ends when the GPU has finished."""

    turn_seconds, race_seconds, settling_seconds = 0.05, 1.0, 0.0

    @staticmethod
    def _time(rival: Any, first_set: int, count: int) -> Timing:
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = CpuClock._time(rival, first_set, count).last_result
        torch.cuda.synchronize()
        return Timing((time.perf_counter() - start) / count, result)


def step(model: nn.Module, inputs: dict[str, Any]) -> Tensor:
    """A forward pass and, for a model in training, a backward pass. Returns the model's output."""
    if cache := inputs.get("past_key_values"):
        for layer in filter(lambda layer: layer.is_initialized, cache.layers):
            layer.cumulative_length.zero_()  # or it would fill up
    with torch.set_grad_enabled(model.training):
        result = model(**inputs)
        output: Tensor = result if isinstance(result, Tensor) else result[0]
        if model.training:
            torch.autograd.grad(output, list(model.parameters()), output.detach())
    return output.detach()


def contestant(case: str, route: str, is_ours: bool, device: str) -> Call:
    name, _, mode = case.partition("-")
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    torch.manual_seed(0)
    with torch.device(device):
        model, draw = NETWORKS[name]()
        inputs = {key: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for key, x in draw().items()}
    model.to(device, dtype).train(bool(mode))
    if "past_key_values" in inputs:
        step(model, inputs)  # a cache allocates in its first call
    if is_ours and (route == "eager" or name == "mamba2"):  # only optimize knows a mixer
        tilewave.torch.optimize(model)
    if route == "compiled":
        model.compile(backend="tilewave" if is_ours else "inductor")
    return functools.partial(step, model, inputs)


def warm_up(call: Call) -> float:
    """Returns the seconds until the call ran at full speed."""
    start = time.perf_counter()
    for _ in range(2):
        call()
        tilewave.precompile(lambda: None)
    return time.perf_counter() - start


def race(case: str, route: str, device: str) -> float:
    clock: Clock = CpuClock() if device == "cpu" else CudaClock(is_chained=True) if route == "compiled" else WallClock()
    torch.compiler.reset()
    calls = [contestant(case, route, is_ours, device) for is_ours in (False, True)]
    _, start_up = map(warm_up, calls)
    rivals = [[call] for call in calls]
    theirs, ours = clock.race(rivals, [clock.estimate(rival) for rival in rivals])
    speed, difference = theirs.seconds / ours.seconds, relative_error(ours.last_result, theirs.last_result.float())
    times = f"{theirs.seconds * 1e3:12.3f}{ours.seconds * 1e3:10.3f}"
    print(f"{case:26}{route:9}{times}{speed:7.2f}x{difference:12.1e}{start_up:13.1f}", flush=True)
    return speed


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
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CASES)} and host; default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    arguments = parser.parse_args()
    names = arguments.names or [*CASES, "host"]
    if unknown := set(names) - {*CASES, "host"}:
        parser.error(f"no model is named {unknown.pop()}")

    torch.backends.cudnn.benchmark = True
    print(f"{'':35}{'PyTorch, ms':>12}{'Ours, ms':>10}{'Speed':>8}{'Difference':>12}{'Start-up, s':>13}")
    for route in arguments.routes:
        speeds = {case: race(case, route, arguments.device) for case in names if case != "host"}
        for mode in "inference", "training":
            if group := [speed for case, speed in speeds.items() if (case.partition("-")[2] or "inference") == mode]:
                print(f"{route} {mode}: {statistics.geometric_mean(group):.2f}x, at least {min(group):.2f}x")
    if "host" in names:
        time_host(arguments.device)


if __name__ == "__main__":
    main()
