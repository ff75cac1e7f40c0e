"""The hooks that only IMPALA has, for methods that change its network or its loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jax import Array

from aacl_jax.loss import OutputLoss
from aacl_jax.networks import PolicyNetwork
from crl_jax.method import Context
from crl_jax.task import ActiveTask


@dataclass(frozen=True, eq=False)
class Adaptation:
    """`state` is the method's, `params` are what the optimiser trains, and `weights` the actor-critic's.

    Attributes:
        trainable: `(key, untrained weights) -> params`.
        weights: `(state, params, task) -> weights` for that task, differentiably.
        network: Acts and learns, on `params`, in place of the actor-critic, which is then only evaluated.
        output_loss: `(outputs, rows, hyper) -> scalar`: a sum over rows, which shares IMPALA's forward pass.
        reinforces: `(state, context) -> bool`: whether IMPALA's own loss counts now, for all seeds.
    """

    trainable: Callable[[Array, Any], Any] = lambda key, weights: weights
    weights: Callable[[Any, Any, ActiveTask], Any] = lambda state, params, task: params
    network: PolicyNetwork | None = None
    output_loss: OutputLoss | None = None
    reinforces: Callable[[Any, Context], Array] | None = None
