"""Fine-tuning: the plain learner, through the whole sequence."""

from crl_jax.method import Method
from crl_jax.options import Options
from crl_jax.recipe import MethodRecipe

FT = MethodRecipe("ft", "Fine-tune one network on each task in turn", Options, lambda *_: Method())
"""Trains one network on each task in turn, and does nothing against forgetting."""
