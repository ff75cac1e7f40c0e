"""DQN for task sequences with one agent or many, and the CDE paper's methods."""

from cde_jax.dqn import Dqn
from cde_jax.expansion import Expansion
from cde_jax.methods import METHODS
from cde_jax.options import DqnOptions
from cde_jax.state import DqnState

__all__ = ["METHODS", "Dqn", "DqnOptions", "DqnState", "Expansion"]
