"""A plugin whose environment has large observations and rewards. Stored runs use it, so never change it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from crl_envs import EnvOptions
from crl_jax import EnvSpec, TimeStep


@dataclass(frozen=True)
class Lottery:
    """Shows a ticket's number. Naming whether it is above 500 pays that number, and a miss costs 2."""

    spec = EnvSpec((2,), ("low", "high", "pass"))

    def reset(self, key, params):
        ticket = jax.random.uniform(key, maxval=1000.0)
        return ticket, TimeStep.first(jnp.array([ticket, 1000 - ticket]), jnp.ones(3, bool))

    def step(self, key, ticket, action, params):
        drawn, timestep = self.reset(key, params)
        reward = jnp.where(action == (ticket > 500), ticket, -2.0)
        return drawn, timestep.replace(reward=reward, terminated=jnp.array(True))


class LotteryOptions(EnvOptions):
    """Guess a lottery ticket"""

    def build(self, agents=1):
        return Lottery(), 0


ENVIRONMENTS = {"lottery": LotteryOptions}
