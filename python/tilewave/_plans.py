"""Control over planning: its options, and making plans before they are needed."""

import concurrent.futures
import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, ParamSpec, TypeVar

from ._dispatch import Settings, interceptor, prepare, settings, unwritten_outputs
from ._native import Plan

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def plan_options(
    *,
    instance: str | None = None,
    max_sms: int | None = None,
    max_workspace: int | None = None,
    no_compile: bool | None = None,
) -> Iterator[None]:
    """Sets the options of `tw_plan_options` for the calls in a `with` block. Those left at None are inherited."""
    given = (instance, max_sms, max_workspace, no_compile)
    merged: list[Any] = [old if new is None else new for new, old in zip(given, settings.get(), strict=True)]
    with _set(settings, Settings(*merged)):
        yield


class _Planned(Exception):
    """Carries a plan out of an operator before it runs."""


def plan(operator: Callable[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Plan:
    """Plans and compiles `operator(*args, **kwargs)` without running it. The call then finds its plan in the cache."""

    def stop(key: tuple[Any, ...], arrays: tuple[Any, ...]) -> NoReturn:
        raise _Planned(prepare(*key).plan)

    try:
        with _set(interceptor, stop):
            operator(*args, **kwargs)
    except _Planned as planned:
        found: Plan = planned.args[0]
        return found
    raise TypeError(f"{operator!r} called none of Tilewave's operators")


def precompile(function: Callable[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
    """Compiles, on all cores, every kernel that `function(*args, **kwargs)` needs: a whole model's, for example.

    The function is called once, but its operators leave their results unwritten. So it must keep nothing that it
    computes, nor index or branch by it.
    """
    jobs: dict[tuple[Any, ...], concurrent.futures.Future[Any]] = {}

    def defer(key: tuple[Any, ...], arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        if key not in jobs:
            jobs[key] = pool.submit(prepare, *key)
        return unwritten_outputs(key, arrays)

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, _set(interceptor, defer):
        function(*args, **kwargs)
    for job in jobs.values():
        job.result()
