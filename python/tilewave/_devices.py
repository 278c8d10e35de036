"""What the library can run on, and where its kernels came from."""

from typing import NamedTuple

from . import _native


class Device(NamedTuple):
    name: str
    model: str
    arch: str
    sms: int  # multiprocessors; on the CPU, threads
    uses_host_memory: bool
    memory_bytes: int
    cache_bytes: int  # last level


class CacheCounters(NamedTuple):
    compiled: int
    read_from_disk: int
    already_loaded: int


def devices() -> list[Device]:
    """The devices that can run, GPUs first."""
    return [Device(*info) for info in _native.list_devices()]


def device(name: str) -> Device:
    """Describes "cpu", "cuda[:N]", "hip[:N]", "sim:ARCH" or "auto", or raises an error that says why it cannot run."""
    return Device(*_native.device_info(name))


def advice() -> list[str]:
    """A line for each device that could run faster kernels, with what to do."""
    return [f"{each.name}: {text}" for each in devices() if (text := _native.device_advice(each.name))]


def cache_counters() -> CacheCounters:
    """Where this process's plans have found their kernels."""
    return CacheCounters(*_native.cache_counters())
