"""Bringing large rewards to the size that the learners' defaults suit."""

import jax.numpy as jnp
from flax import struct
from jax import Array

# How far the rewards' size may stray from the divisor, either way, before that follows.
TOLERANCE = 3.0


class RewardScale(struct.PyTreeNode):
    """What learners divide rewards by. One factor for all keeps the best policy, which clipping does not.

    The rewards' size is the root mean square of those of the current task that are not zero, so a rare reward
    of 100 becomes 1. The divisor is never below 1, and moves only when it is far from that size. So values
    keep their units from update to update and between similar tasks, which continual methods rely on.

    Attributes:
        count, mean_square: Of the current task's rewards other than zero.
    """

    divisor: Array
    count: Array
    mean_square: Array

    @classmethod
    def empty(cls) -> "RewardScale":
        return cls(jnp.ones(()), jnp.zeros(()), jnp.zeros(()))

    def for_new_task(self) -> "RewardScale":
        """Forget the last task's rewards, but keep the divisor until the new ones call for another."""
        return RewardScale.empty().replace(divisor=self.divisor)

    def including(self, moments: Array) -> "RewardScale":
        """Return the scale after further rewards, which `reward_moments` has summed up."""
        count = self.count + moments[0]
        mean_square = self.mean_square + (moments[1] - moments[0] * self.mean_square) / jnp.maximum(count, 1)
        size = jnp.sqrt(jnp.maximum(mean_square, 1.0))
        strayed = (count > 0) & ((size > TOLERANCE * self.divisor) | (TOLERANCE * size < self.divisor))
        return RewardScale(jnp.where(strayed, size, self.divisor), count, mean_square)


def reward_moments(rewards: Array) -> Array:
    """Return how many of the rewards are not zero, and the sum of their squares. Both add up over batches."""
    return jnp.stack([jnp.sum(rewards != 0, dtype=jnp.float32), jnp.square(rewards).sum()])
