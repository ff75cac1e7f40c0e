"""Replacing damaged entries of JAX's compilation cache."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache


@cache
def remake_damaged_entries() -> None:
    """Make this process drop an entry that it cannot read, so that JAX stores the program again.

    JAX does not write entries atomically and never overwrites one, so a kill or a full disk can leave one
    that warns at every later start. It has no public hook for this.
    """
    read = compilation_cache.get_executable_and_time

    def read_or_drop(cache_key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(cache_key, *arguments, **options)
        except Exception as error:
            try:
                Path(jax.config.jax_compilation_cache_dir, f"{cache_key}-cache").unlink()
            except OSError:
                raise error from None
            return None, None

    compilation_cache.get_executable_and_time = read_or_drop
