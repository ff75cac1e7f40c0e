"""The DQN methods, by name."""

from cde_jax.methods import cde, dqn

METHODS = {"cde": cde.RECIPE, **dqn.RECIPES}
