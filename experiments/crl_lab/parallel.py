"""Plain Python work on all the cores that the job may use."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from joblib.externals import loky

_MOST_WORKERS = 32


@contextmanager
def parallel_map(wanted: bool = True) -> Iterator[Callable[..., Iterator[Any]]]:
    """Provide a function like `map` that works on all cores, or `map` itself unless it is `wanted`."""
    if not wanted or loky.cpu_count() == 1:
        yield map
        return
    # Unlike multiprocessing's, these do not import the user's script again. Orphans end when idle.
    workers = loky.ProcessPoolExecutor(
        min(loky.cpu_count(), _MOST_WORKERS), timeout=30, env={"JAX_PLATFORMS": "cpu"}
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A worker stopped")  # It is replaced, and no work is lost.
            yield workers.map
    finally:
        workers.shutdown(kill_workers=True)
