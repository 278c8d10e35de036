"""Times the likeliest instances of each row of the given tables, by compare.py's method but briefly, for fit.py.

It prints the card with its bandwidth and cache, then a line for each row: its flags, a colon, and
`instance=microseconds` for each, the default choice first."""

import argparse
import dataclasses
import functools
import itertools
import math
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import tilewave
from harness.case import Case, matches
from harness.forms import in_forms
from harness.gemm import Gemm
from harness.measure import forced, relative_error
from harness.tables import read_cases
from harness.timing import CudaClock

from .model import Model, Question

FORM_FLAGS = {
    "forward": "",
    "channels-first": " --layout=nchw",
    "stored-weights": " --w_layout=nchw",
    "data-gradient": " --kind=data_gradient",
    "filter-gradient": " --kind=filter_gradient",
    "fused": " --epilogue='relu(acc+bias+residual)'",
}
GEMM_FORM_FLAGS = {
    "forward": "",
    "fused": " --epilogue='gelu_tanh(acc+bias)'",
    "residual": " --epilogue='acc+bias+other'",
    "kept-gelu": " --epilogue='other=acc+bias;gelu(other)'",
    "gelu-gradient": " --epilogue='acc*gelu_slope(other)'",
}
CALLS, FEW_CALLS, SLOW_SECONDS, ROUNDS = 10, 3, 50e-6, 3
HOPELESS = 1.7  # times the best estimate
ALIGNMENT = 256  # elements
AGREEMENT = 2  # two right results lie within this many error bounds of each other


@dataclasses.dataclass
class Job:
    path: Path
    form: str
    row: dict[str, str]
    family: type[Case]
    instances: list[str] = dataclasses.field(default_factory=list)

    def case(self, device: str) -> Case:
        return self.family(self.path, self.row, device)

    def flags(self) -> str:
        fields = " ".join(f"--{column}={value}" for column, value in self.row.items() if column != "name")
        is_gemm = issubclass(self.family, Gemm)
        return f"gemm {fields}{GEMM_FORM_FLAGS[self.form]}" if is_gemm else f"conv {fields}{FORM_FLAGS[self.form]}"


def compile_instance(job: Job, instance: str | None) -> tilewave.Plan:
    case = job.case("offline:sm90")
    with tilewave.plan_options(instance=instance):
        return case.plan(case.make_inputs())


def prepare(job: Job, quotas: dict[str, int]) -> Job:
    """In a worker: picks the instances, and fills the cache. Each worker starts at another, as rows share kernels."""
    left = [name for name, refusal in compile_instance(job, None).candidates.items() if refusal is None]
    model = Model()
    _, *seconds = model.estimate(list(model.built.values()), Question(job.flags(), left))
    left = [name for name, estimate in zip(left, seconds, strict=True) if estimate <= HOPELESS * seconds[0]]
    job.instances = [left.pop(0)]
    for patterns, count in quotas.items():
        job.instances += [name for name in left if matches(name, patterns)][:count]
        left = [name for name in left if not matches(name, patterns)]
    for instance in sorted(job.instances, key=lambda name: hash((name, os.getpid()))):
        compile_instance(job, instance)
    return job


def copies(tensor: torch.Tensor, count: int) -> tuple[torch.Tensor, ...]:
    """Made by one kernel, since the host's time is what limits a recording."""
    pitch = math.ceil(tensor.numel() / ALIGNMENT) * ALIGNMENT
    room = torch.empty_strided((count, *tensor.shape), (pitch, *tensor.stride()), dtype=tensor.dtype, device="cuda")
    return room.copy_(tensor).unbind()


def time_instances(job: Job, clock: CudaClock) -> Iterator[str]:
    """The instances take the sets of inputs in turn, so that short turns still find the cache cold."""
    case = job.case("cuda")
    first = case.make_inputs()
    set_bytes = sum(tensor.nbytes for tensor in first)
    sets = list(zip(*(copies(tensor, clock.set_count(set_bytes)) for tensor in first), strict=True))
    results = (forced(case, instance, sets[0]) for instance in job.instances)
    expected = torch.as_tensor(next(results)).float()
    errors = [0, *(relative_error(result, expected) for result in results)]

    is_slow = set_bytes > SLOW_SECONDS * 1e12
    calls = max(FEW_CALLS if is_slow else CALLS, math.ceil(len(sets) / len(job.instances)))
    inputs = itertools.cycle(sets)
    rivals = [[functools.partial(forced, case, name, next(inputs)) for _ in range(calls)] for name in job.instances]
    for instance, timing, error in zip(job.instances, clock.run(rivals, 1, ROUNDS), errors, strict=True):
        if error <= AGREEMENT * case.error_bound:
            yield f"{instance}={timing.seconds * 1e6:.4g}"
        else:
            print(f"{job.flags()}: {instance} and {job.instances[0]} differ by {error:.2g}", file=sys.stderr)


def in_bf16(row: dict[str, str]) -> dict[str, str]:
    """f16 runs alike, and would compile every kernel again."""
    return row | {"dtype": "bf16"} if row["dtype"] == "f16" else row


def read_jobs(tables: list[str]) -> list[Job]:
    """The tables' rows alternate, so that a run that is cut short has some of each."""
    lists = []
    for table in tables:
        path, _, form = table.partition(":")
        form = form or "forward"
        cases = in_forms(read_cases([Path(path)], "cpu", None, None), [form])
        lists.append(
            [((i + 0.5) / len(cases), Job(c.path, form, in_bf16(c.row), type(c))) for i, c in enumerate(cases)]
        )
    return [job for _, job in sorted(itertools.chain(*lists), key=lambda item: item[0])]


def describe_card() -> str:
    card = torch.cuda.get_device_properties(None)
    terabytes = 2e3 * card.memory_clock_rate * card.memory_bus_width / 8e12
    return f"card {card.name}: {terabytes:.3g} TB/s {card.L2_cache_size / 2**20:g} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", metavar="TABLE.csv[:FORM]")
    parser.add_argument("--top", nargs="+", default=["*=12"], metavar="NAMES=COUNT", help="of each family of instances")
    parser.add_argument("--seconds", type=float, default=math.inf, help="after which no row is begun")
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    quotas = {names: int(count) for names, count in (quota.split("=") for quota in arguments.top)}

    with multiprocessing.get_context("fork").Pool(max(len(os.sched_getaffinity(0)) - 1, 1)) as pool:  # before CUDA
        jobs = pool.imap_unordered(functools.partial(prepare, quotas=quotas), read_jobs(arguments.tables))
        clock = CudaClock(spacers_in_turn=CALLS)
        print(describe_card())
        for job in itertools.takewhile(lambda _: time.monotonic() < deadline, jobs):
            print(f"{job.flags()}:", *time_instances(job, clock), flush=True)


if __name__ == "__main__":
    main()
