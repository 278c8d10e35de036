"""Control over planning: its options, and making plans before they are needed."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NoReturn, ParamSpec, TypeVar

from ._dispatch import Settings, interceptor, prepare, settings
from ._native import Plan
from ._state import preserved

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
    batch_invariant: bool | None = None,
) -> Iterator[None]:
    """Sets the options of `tw_plan_options` for the calls in a `with` block. Those left at None are inherited."""
    given = (instance, max_sms, max_workspace, no_compile, batch_invariant)
    merged: list[Any] = [old if new is None else new for new, old in zip(given, settings.get(), strict=True)]
    with _set(settings, Settings(*merged)):
        yield


class _Described(Exception):
    """Carries the arguments of `prepare` out of an operator before it runs."""


def _key_of(operator: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, ...]:
    def stop(key: tuple[Any, ...]) -> NoReturn:
        raise _Described(*key)

    try:
        with _set(interceptor, stop):
            operator(*args, **kwargs)
    except _Described as described:
        return described.args
    raise TypeError(f"{operator!r} called none of Tilewave's operators")


def plan(operator: Callable[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Plan:
    """Plans and compiles `operator(*args, **kwargs)` without running it. The call then finds its plan in the cache."""
    return prepare(*_key_of(operator, args, kwargs)).plan


@functools.cache
def _workers(process: int) -> tuple[ThreadPoolExecutor, set[Future[Plan]]]:
    """A pool and its unfinished jobs. Threads do not survive a fork, so each process has its own."""
    processors = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(processors, "tilewave-plan"), set()


def _submit(key: tuple[Any, ...]) -> Future[Plan]:
    pool, unfinished = _workers(os.getpid())
    job = pool.submit(lambda: prepare(*key).plan)
    unfinished.add(job)
    job.add_done_callback(unfinished.discard)
    return job


def plan_async(
    operator: Callable[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Future[Plan]:
    """As `plan`, on a pool with a thread for each core. It returns at once, and keeps none of the arrays."""
    return _submit(_key_of(operator, args, kwargs))


def finish_planning() -> None:
    """Waits for every plan that `plan_async` has started."""
    wait(_workers(os.getpid())[1].copy())


def precompile(function: Callable[Parameters, Any], /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
    """Compiles every kernel that `function(*args, **kwargs)` needs: a whole model's, for example.

    The function is called once, and sees true results. Then the arrays, modules and optimizers that it or its arguments
    refer to are put back as they were.
    """
    jobs: dict[tuple[Any, ...], Future[Plan]] = {}

    def stand_in(key: tuple[Any, ...]) -> tuple[Any, ...]:
        """An offline target cannot run, so the CPU computes its results while its kernels compile."""
        operator, signature, operand_names, device, _, options = key
        if not str(device).startswith("offline:"):
            return key
        if key not in jobs:
            jobs[key] = _submit(key)
        return operator, signature, operand_names, None, Settings(), options

    with preserved(function, args, kwargs), _set(interceptor, stand_in):
        function(*args, **kwargs)
    finish_planning()
    for job in jobs.values():
        job.result()
