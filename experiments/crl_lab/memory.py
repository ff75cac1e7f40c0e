"""Refusing a run that cannot fit, before it starts."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import psutil

from crl_lab.catalogue import METHODS
from crl_lab.errors import CrlError
from crl_lab.experiment import Experiment

# On a CPU, saving and loading a checkpoint copy the state within the same memory.
_STATES_ON_CPU = 2.5
_FIX = "Lower learner.batch_size, the replay's size or --seeds; train other seeds apart, with --first-seed."


def check_memory(experiment: Experiment) -> None:
    """Count only what must be held at once: the state, and an update's observations at a byte per number."""
    shapes, config = experiment.state_shapes(), experiment.config
    observations = config.seeds * experiment.learner.steps_per_update
    copies = _STATES_ON_CPU if jax.default_backend() == "cpu" else 1
    needed = copies * _bytes(shapes) + observations * math.prod(
        experiment.tasks[0].env.spec.observation_shape
    )
    available = (jax.devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    if needed <= available:
        return
    option, fix = METHODS[config.method["name"]].memory_option, _FIX
    if option and 2 * copies * (replay := _bytes(shapes.method)) > needed:
        fix = (
            f"Replay takes {replay / 1e9:,.1f} GB{', and more to checkpoint' * (copies > 1)}: "
            f"lower method.{option} from {config.method[option]:,}, or --seeds."
        )
    raise CrlError(
        f"this run needs at least {needed / 1e9:,.1f} GB of memory, "
        f"and there are {available / 1e9:,.1f}. {fix}"
    )


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


@contextmanager
def explaining_exhaustion() -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise CrlError(f"the device ran out of memory. {_FIX} Use a new --out.") from error
