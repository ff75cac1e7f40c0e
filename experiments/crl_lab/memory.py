"""Refusing a run that cannot fit, before it starts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import psutil

from crl_lab.errors import CrlError
from crl_lab.experiment import Experiment

_FIX = "Lower learner.batch_size, the replay's size or --seeds; train other seeds apart, with --first-seed."


def check_memory(experiment: Experiment) -> None:
    """Count only what must be held at once: the state, and an update's observations at a byte per number."""
    state = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(experiment.state_shapes()))
    observations = experiment.config.seeds * experiment.learner.steps_per_update
    needed = state + observations * math.prod(experiment.tasks[0].env.spec.observation_shape)
    available = (jax.devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    if needed > available:
        raise CrlError(
            f"this run needs at least {needed / 1e9:,.1f} GB of memory, "
            f"and there are {available / 1e9:,.1f}. {_FIX}"
        )


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise CrlError(f"the device ran out of memory. {_FIX} Use a new --out.") from error
