"""Compiles a model's kernels on all cores, and says so on a terminal."""

import contextlib
import os
import sys
from concurrent.futures import Future
from typing import Any

import tilewave
from tilewave._plans import _submit

_CACHED_SECONDS = 0.1  # far more than a plan from the disk cache takes, and far less than a compile

_compiling: set[Future[tilewave.Plan]] = set()
os.register_at_fork(after_in_child=_compiling.clear)


def _say(text: str) -> None:
    if sys.stderr and sys.stderr.isatty():
        print(f"tilewave: {text}", file=sys.stderr, flush=True)


def start(key: tuple[Any, ...]) -> Future[tilewave.Plan]:
    """Plans a call. With a warm cache every job is done on return, so that results repeat from the start."""
    job = _submit(key)
    if not _compiling:
        with contextlib.suppress(TimeoutError):
            job.exception(_CACHED_SECONDS)
    if not job.done():
        if not _compiling:
            _say("compiling kernels for this model, on all cores. They are kept on disk for later runs.")
        _compiling.add(job)
        job.add_done_callback(_compiling.discard)
    return job


def finish() -> None:
    while _compiling:
        for job in _compiling.copy():
            job.exception()
            _compiling.discard(job)
