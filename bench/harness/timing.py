"""Times rivals against each other: in turns, with the same number of calls in a turn, and the order alternating."""

import abc
import functools
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

import tilewave

from .case import Call

Rival: TypeAlias = Sequence[Call]  # one call for each set of inputs

HEAD_START_CLOCKS = 40_000  # for each replay, so that the host stays ahead even of short ones


class Timing(NamedTuple):
    seconds: float  # for one call: the median over the turns
    last_result: Any  # of a timed call on the last set of inputs


def _turn_order(rivals: int, rounds: int) -> Iterator[int]:
    for round_number in range(rounds):
        yield from reversed(range(rivals)) if round_number % 2 else range(rivals)


class Clock(abc.ABC):
    turn_seconds: float  # long enough to hide the cost of starting and timing a turn
    race_seconds: float  # slow rows get fewer rounds

    def __init__(self, device: str) -> None:
        self.cache_bytes = tilewave.device(device).cache_bytes

    def set_count(self, set_bytes: int) -> int:
        """How many sets of inputs it takes to push each one out of the cache before its next use."""
        return (
            1 if set_bytes > 8 * self.cache_bytes else min(max(2 * self.cache_bytes // max(set_bytes, 1) + 1, 2), 256)
        )

    def calls_in_pass(self, rival: Rival) -> int:
        return len(rival)

    def estimate(self, rival: Rival) -> float:
        """Also warms the rival up, so that its tuning and compiling are over."""
        rival[0]()
        return self.run([rival], passes=1, rounds=2)[0].seconds

    def race(self, rivals: Sequence[Rival], estimates: Sequence[float]) -> list[Timing]:
        sets = self.calls_in_pass(rivals[0])
        typical = max(min(estimates), max(estimates) / 8, 1e-6)
        passes = math.ceil(self.turn_seconds / (sets * typical))
        pairs_of_rounds = int(self.race_seconds / (2 * passes * sets * max(sum(estimates), 1e-6)))
        return self.run(rivals, passes, 2 * min(max(pairs_of_rounds, 2), 8))

    def is_usable(self) -> bool:
        return True

    @abc.abstractmethod
    def run(self, rivals: Sequence[Rival], passes: int, rounds: int) -> list[Timing]:
        """In a turn, one rival makes `passes` passes."""


def _call_all(rival: Rival, passes: int) -> Any:
    *calls, last = list(rival) * passes
    for call in calls:
        call()
    return last()


class CpuClock(Clock):
    """A pass is one call, on the next set of inputs. Short turns let rivals share the moods of a busy machine."""

    turn_seconds, race_seconds = 0.02, 8.0
    settling_seconds = 0.1  # a library's idle threads spin for a while, on cores that the next one needs
    slow_seconds = 1.0  # a call this long is a turn by itself

    def __init__(self) -> None:
        super().__init__("cpu")

    def calls_in_pass(self, rival: Rival) -> int:
        return 1

    def estimate(self, rival: Rival) -> float:
        first = self._time(rival, 0, 1).seconds
        if first >= self.slow_seconds:
            return first
        passes = math.ceil(self.turn_seconds / self._time(rival, 1, 1).seconds)
        return self.run([rival], passes, rounds=4)[0].seconds

    @staticmethod
    def _time(rival: Rival, first_set: int, count: int) -> Timing:
        calls = [rival[(first_set + i) % len(rival)] for i in range(count)]
        start = time.perf_counter()
        result = _call_all(calls, 1)
        return Timing((time.perf_counter() - start) / count, result)

    def run(self, rivals: Sequence[Rival], passes: int, rounds: int) -> list[Timing]:
        times: list[list[float]] = [[] for _ in rivals]
        results: list[Any] = [None] * len(rivals)
        next_set = 0
        for index in _turn_order(len(rivals), rounds):
            if len(times[index]) == rounds - 1:
                next_set = -passes  # the turn whose result is kept ends on the last set
            if torch.get_num_threads() > 1:
                time.sleep(self.settling_seconds)
            turn = self._time(rivals[index], -1, 1)  # wakes its threads
            if turn.seconds < self.slow_seconds:
                del turn
                turn = self._time(rivals[index], next_set, passes)
            next_set += passes
            times[index].append(turn.seconds)
            results[index] = turn.last_result if len(times[index]) == rounds else None
            del turn  # so that every call finds the memory of the one before it free
        return [Timing(statistics.median(turns), result) for turns, result in zip(times, results, strict=True)]


class CudaClock(Clock):
    """A turn is one replay of a CUDA graph. Replays are queued back to back, so the GPU never waits for the host.

    As in a model, a kernel of another library, the spacer, comes before each call. A graph of spacers alone takes its
    turn in every round, and its time is taken off. Chained calls have no spacer, so each may overlap the next's launch.
    """

    turn_seconds, race_seconds = 0.002, 0.1
    least_seconds = 1e-8  # what is left of a call that does nothing may be less than the noise

    def __init__(self, is_chained: bool = False, spacers_in_turn: int = 400) -> None:
        super().__init__("cuda")
        self.spacers_in_turn = spacers_in_turn
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        self.spacer: list[Call] = []
        self.spacer_turn: list[torch.cuda.CUDAGraph] = []
        if not is_chained:
            self.spacer = [functools.partial(torch.zeros(1024, device="cuda").add_, 1)]
            self.spacer[0]()  # loads its kernel
            self.spacer_turn = [self._capture(self.spacer, self.spacers_in_turn)[0]]

    @staticmethod
    def _capture(rival: Rival, passes: int) -> tuple[torch.cuda.CUDAGraph, Any]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()  # torch.cuda.graph would also collect garbage, which takes longer than a whole race
        try:
            return graph, _call_all(rival, passes)
        finally:
            graph.capture_end()

    @staticmethod
    def _replay(graphs: Sequence[torch.cuda.CUDAGraph], rounds: int) -> list[float]:
        """Each graph's median time, in seconds."""
        order = list(_turn_order(len(graphs), rounds))
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
        for graph in graphs:
            graph.replay()  # the first replay uploads the graph
        torch.cuda._sleep(HEAD_START_CLOCKS * len(order))
        marks[0].record()
        for index, mark in zip(order, marks[1:], strict=True):
            graphs[index].replay()
            mark.record()
        torch.cuda.synchronize()

        times: list[list[float]] = [[] for _ in graphs]
        for index, (start, end) in zip(order, itertools.pairwise(marks), strict=True):
            times[index].append(start.elapsed_time(end) / 1e3)
        return [statistics.median(turns) for turns in times]

    def run(self, rivals: Sequence[Rival], passes: int, rounds: int) -> list[Timing]:
        if torch.cuda.memory_reserved() > torch.cuda.get_device_properties(None).total_memory // 2:
            torch.cuda.empty_cache()  # the allocator cannot do this once it is capturing
        spaced = [[step for call in rival for step in (*self.spacer, call)] for rival in rivals]
        graphs, results = zip(*(self._capture(rival, passes) for rival in spaced), strict=True)
        turns = self._replay([*graphs, *self.spacer_turn], rounds)
        spacer_seconds = turns.pop() / self.spacers_in_turn if self.spacer else 0.0
        return [
            Timing(max(turn / (passes * len(rival)) - spacer_seconds, self.least_seconds), result)
            for turn, rival, result in zip(turns, rivals, results, strict=True)
        ]

    def is_usable(self) -> bool:
        try:
            torch.randn(1, device="cuda").item()
        except RuntimeError:
            return False
        return True
