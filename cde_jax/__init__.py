"""DQN for one agent or many, and the CDE paper's ensemble of Q-networks around it."""

from cde_jax.dqn import Dqn, DqnState
from cde_jax.ensemble import Ensemble
from cde_jax.expansion import Expansion
from cde_jax.methods import METHODS
from cde_jax.options import DqnOptions

__all__ = ["METHODS", "Dqn", "DqnOptions", "DqnState", "Ensemble", "Expansion"]
