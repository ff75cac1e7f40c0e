"""The policy of an ensemble in which each decision goes to the anchor that has seen the most similar one."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from crl_jax.batching import for_deciding, select
from crl_jax.observation_scale import scaled
from crl_jax.policy import QPolicy
from crl_jax.trajectory import Carry, Outputs


class RoutedPolicy(QPolicy):
    """Anchors whose `params` are stacked, of which one makes each decision. It is never told the task.

    Attributes:
        examples: For each anchor, scaled and flattened observations from its training.
        action_sets: For each anchor, the actions that it was trained with.
        known: Which of the slots hold an anchor.
    """

    examples: Any = None
    action_sets: Any = None
    known: Any = None

    def route(self, observations: Array) -> Array:
        """Return the anchor with the nearest example, for raw observations with any leading axes.

        Only those anchors count whose actions differ least from the policy's own.
        """
        axes = observations.ndim - len(self.network.observation_shape)  # type: ignore[attr-defined]
        x = jnp.float32(scaled(self.observation_scale, observations)).reshape(*observations.shape[:axes], -1)
        # This is the squared distance less |x|². An accelerator's usual rounding would drown small ones.
        products = jnp.einsum("...f,aef->...ae", x, self.examples, precision="highest")
        nearest = (jnp.square(self.examples).sum(-1) - 2 * products).min(-1)
        unlike = jnp.where(self.known, (self.action_sets != self.action_mask).sum(-1), jnp.inf)
        return jnp.where(unlike == unlike.min(), nearest, jnp.inf).argmin(-1)

    def anchor(self, slot: int) -> QPolicy:
        """Return the policy of one anchor alone. The slots are in the order of their tasks."""
        fields = {name: getattr(self, name) for name in QPolicy.__dataclass_fields__}
        return QPolicy(**fields | {"params": jax.tree.map(itemgetter(slot), self.params)})

    def outputs(
        self,
        observation: Any,
        carry: Carry,
        deciding: Any = None,
        unpack: Callable[[Any], Array] = jnp.asarray,
    ) -> Outputs:
        """Return, for each observation, the Q-values of the anchor that it is routed to."""
        several = deciding is not None and self.network.multi_agent

        def route(rows: Any) -> Array:
            return self.route(unpack(rows))

        chosen = for_deciding(route, observation, deciding) if several else route(observation)
        values = jnp.zeros((*chosen.shape, len(self.action_mask)))
        for slot in range(len(self.known)):
            own = deciding & (chosen == slot) if several else None
            values = select(
                chosen == slot, self.anchor(slot).outputs(observation, carry, own, unpack).logits, values
            )
        return Outputs(values)
