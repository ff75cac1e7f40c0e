"""The cores and the memory that a job may use. Slurm often grants them without enforcing them."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

# XLA's pools, our workers and envpool's threads, and NumPy's.
THREAD_LIMITS = ("NPROC", "LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def limit_threads() -> None:
    """Limit all thread pools to the cores that Slurm granted. Call it before importing NumPy or JAX."""
    if cores := _granted_cores():
        for variable in THREAD_LIMITS:
            os.environ[variable] = str(min(cores, _number(variable) or cores))


def host_memory() -> int:
    """Return the bytes that this process may use: the least of the machine's, Slurm's and a container's."""
    megabytes = _number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * _granted_cores()
    limits = [psutil.virtual_memory().total, megabytes << 20]
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(filter(None, limits))


def _granted_cores() -> int:
    return _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE")


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
