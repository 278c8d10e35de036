#!/usr/bin/env python3
"""Times Tilewave beside the best library for each row of the given tables. docs/benchmarks.md has the method."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "build" / "python"))

import torch

import tilewave
from harness.case import Case
from harness.forms import FORMS, in_forms
from harness.measure import Result, measure
from harness.report import Report, read_baseline, write_csv
from harness.tables import read_cases
from harness.timing import Clock, CpuClock, CudaClock

RESUME_VARIABLE = "TILEWAVE_COMPARE_RESULTS"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, metavar="TABLE.csv")
    parser.add_argument("--device", default="auto", help="cpu, cuda, or cuda:0:ARCH to force a tier on our side")
    parser.add_argument("--csv", type=Path, metavar="OUT", help="write family,name,ours_us,peer_us,error")
    parser.add_argument("--only", metavar="NAMES", help="comma-separated row names, which may have wildcards")
    parser.add_argument("--dtypes", metavar="TYPES", help="comma-separated types whose rows to keep")
    parser.add_argument("--instances", metavar="NAMES", help="also time these instances; wildcards as in --only")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["forward"], help="to run each row in")
    parser.add_argument("--quick", action="store_true", help="tune the peer only briefly: for development, not records")
    parser.add_argument("--ours-only", action="store_true", help="run no peer; a speed then uses the baseline's peer")
    parser.add_argument("--baseline", type=Path, metavar="CSV", help="an earlier --csv, to show the gain over")
    parser.add_argument("--chained", action="store_true", help="on a GPU, run calls back to back, with none between")
    return parser.parse_args()


def compile_ahead(cases: list[Case], instances: str | None) -> None:
    """Compiles on all cores. A row that fails here fails again, and is reported, when its turn comes."""

    def plan(case: Case, instance: str | None = None) -> list[tuple[Case, str]]:
        with contextlib.suppress(Exception), tilewave.plan_options(instance=instance):
            return [(case, name) for name in case.other_instances(case.plan(case.make_inputs()), instances)]
        return []

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        others = [other for found in pool.map(plan, cases) for other in found]
        list(pool.map(lambda other: plan(*other), others))
    torch.cuda.empty_cache()


def run_row(case: Case, clock: Clock, arguments: argparse.Namespace) -> Result:
    try:
        return measure(case, clock, arguments.instances, with_peers=not arguments.ours_only)
    except Exception as error:  # one row's failure must not cost the others
        return Result(case.table, case.family, case.name, failure=f"{type(error).__name__}: {error}".splitlines()[0])


def main() -> int:
    arguments = parse_arguments()
    try:
        device = tilewave.device(arguments.device)
        if not device.name.startswith(("cpu", "cuda:0")):
            raise ValueError(f"{device.name} has no peers: use cpu or cuda, and CUDA_VISIBLE_DEVICES to choose a GPU")
        cases = read_cases(arguments.tables, device.name, arguments.only, arguments.dtypes)
        cases = in_forms(cases, arguments.forms)
        report = Report(read_baseline(arguments.baseline) if arguments.baseline else {})
    except (OSError, RuntimeError, ValueError) as error:
        print(f"compare.py: {error}", file=sys.stderr)
        return 2

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark_limit = 5 if arguments.quick else 0
    Case.is_quick = arguments.quick
    results = [Result(**fields) for fields in json.loads(os.environ.get(RESUME_VARIABLE, "[]"))]
    clock = CpuClock() if device.uses_host_memory else CudaClock(arguments.chained)
    if not results:
        notes = ", peers not fully tuned" * arguments.quick + ", calls back to back" * arguments.chained
        print(f"{device.name}: {device.model}, {Path(tilewave.__file__).parent}{notes}")
        report.print_header()
    if not device.uses_host_memory:
        compile_ahead(cases[len(results) :], arguments.instances)

    for case in cases[len(results) :]:
        results.append(run_row(case, clock, arguments))
        report.print_row(results[-1])
        if arguments.csv:
            write_csv(arguments.csv, results)
        if results[-1].failure and len(results) < len(cases) and not clock.is_usable():
            # A fault poisons the CUDA context, so a fresh process takes the remaining rows.
            os.environ[RESUME_VARIABLE] = json.dumps([dataclasses.asdict(result) for result in results])
            os.execv(sys.executable, sys.orig_argv)
    report.print_means(results)
    return 0 if all(result.is_right for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
