"""Measures one row: finds the peer's best form, races it against ours, and checks both results."""

import dataclasses
import functools
import math
from typing import Any

import torch

import tilewave

from .case import Case, Inputs, Outputs
from .timing import Clock, Rival

FINALIST_MARGIN = 1.15  # a peer this close to the fastest estimate may still win the race
MOST_FINALISTS = 3


@dataclasses.dataclass
class Result:
    table: str
    family: str
    name: str
    ours_us: float = math.nan
    peer_us: float = math.nan
    error: float = math.nan
    peer_error: float = math.nan
    is_right: bool = False
    instance: str = ""
    peer: str = ""
    others: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)  # instance: (µs, error)
    failure: str = ""


def relative_error(result: Any, reference: Outputs) -> float:
    if isinstance(reference, tuple):  # NaN must count as the worst
        return float(torch.tensor([relative_error(*pair) for pair in zip(result, reference, strict=True)]).max())
    difference = torch.as_tensor(result).reshape(reference.shape).to(reference.dtype, copy=True).sub_(reference)
    wrong, whole = (torch.linalg.vector_norm(tensor).item() for tensor in (difference, reference))
    return float(wrong / whole if whole else wrong)


def _configure_torch(autotune: bool, tf32: bool) -> None:
    torch.backends.cudnn.benchmark = autotune
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32


def _finalists(case: Case, clock: Clock, sets: list[Inputs]) -> dict[str, tuple[Rival, float]]:
    entrants: dict[str, tuple[Rival, float]] = {}
    for name, bind in case.peers().items():
        try:
            rival = [bind(inputs) for inputs in sets]
            entrants[name] = rival, clock.estimate(rival)
        except RuntimeError as error:
            print(f"{case.name:22} peer {name} is left out: {str(error).splitlines()[0]}")
    if not entrants:
        raise RuntimeError("no peer runs this row")
    ranked = sorted(entrants.items(), key=lambda item: item[1][1])[:MOST_FINALISTS]
    return {name: entrant for name, entrant in ranked if entrant[1] <= FINALIST_MARGIN * ranked[0][1][1]}


def forced(case: Case, instance: str, inputs: Inputs) -> Outputs:
    with tilewave.plan_options(instance=instance):
        return case.ours(inputs)


def measure(case: Case, clock: Clock, instances: str | None, with_peers: bool) -> Result:
    sets = [case.make_inputs()]
    plan = case.plan(sets[0])
    sets += [case.make_inputs() for _ in range(clock.set_count(sum(tensor.nbytes for tensor in sets[0])) - 1)]

    ours: dict[str, Rival] = {plan.instance: [functools.partial(case.ours, inputs) for inputs in sets]}
    for instance in case.other_instances(plan, instances):
        ours[instance] = [functools.partial(forced, case, instance, inputs) for inputs in sets]
    entrants = [(rival, clock.estimate(rival)) for rival in ours.values()]
    _configure_torch(autotune=True, tf32=case.is_tf32)
    peers = _finalists(case, clock, sets) if with_peers else {}
    timings = clock.race(*zip(*entrants, *peers.values(), strict=True))

    _configure_torch(autotune=False, tf32=False)
    reference = case.reference(sets[-1])
    scores = [(timing.seconds * 1e6, relative_error(timing.last_result, reference)) for timing in timings]
    others = dict(zip(ours, scores, strict=False))
    ours_us, error = others.pop(plan.instance)
    no_peer = (math.nan, math.nan), ""
    (peer_us, peer_error), peer = min(zip(scores[len(ours) :], peers, strict=True), default=no_peer)
    is_right = error <= case.error_bound or (case.peer_computes_result and error <= 2 * peer_error)
    row = case.table, case.family, case.name
    return Result(*row, ours_us, peer_us, error, peer_error, is_right, plan.instance, peer, others)
