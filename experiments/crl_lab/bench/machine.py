"""Timing, memory and the matrix-product rate of this machine."""

import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import psutil


def seconds_of(work: Callable[[], Any]) -> float:
    """Time a call of `work`, until its results are ready."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def resident_megabytes() -> float:
    """Return the host memory that this process holds now."""
    return psutil.Process().memory_info().rss / 1e6


def children_megabytes() -> float:
    """Return the host memory that this process's workers hold now."""
    return sum(child.memory_info().rss for child in psutil.Process().children()) / 1e6


def peak_megabytes() -> float:
    """Return the most host memory that this process has held."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # On Linux, getrusage would include the peak of whatever started this process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def peak_device_megabytes() -> float | None:
    """Return the most memory that the first device has held, or None on a CPU."""
    statistics = jax.devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] / 1e6 if statistics else None


def matmul_meter() -> Callable[[], float]:
    """Return a function that measures FLOP/s on square float32 matrices, at the best of several sizes."""
    sizes = (512, 1024, 2048) if jax.default_backend() == "cpu" else (4096, 8192)
    product = jax.jit(lambda a, b: a @ b)
    matrices = {size: tuple(jax.random.normal(jax.random.PRNGKey(size), (2, size, size))) for size in sizes}

    def rate(size: int, repeats: int) -> float:
        def work() -> jax.Array:
            for _ in range(repeats):
                result = product(*matrices[size])
            return result

        return 2 * size**3 * repeats / seconds_of(work)

    repeats = {}
    for size in sizes:
        rate(size, 1)  # Compiles.
        repeats[size] = max(1, round(0.15 * rate(size, 2) / (2 * size**3)))
    return lambda: max(rate(size, repeats[size]) for size in sizes)


def wait_for_idle_children() -> None:
    """Wait until none of this process's workers is computing."""
    while any(child.status() == psutil.STATUS_RUNNING for child in psutil.Process().children()):
        time.sleep(0.05)
