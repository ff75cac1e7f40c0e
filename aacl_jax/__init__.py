"""IMPALA for tasks whose action sets change, and the AACL paper's methods."""

from aacl_jax.adaptation import Adaptation
from aacl_jax.impala import Impala
from aacl_jax.methods import METHODS
from aacl_jax.methods.aacl import AaclOptions, action_representations
from aacl_jax.options import ImpalaOptions
from aacl_jax.state import ImpalaState

__all__ = [
    "METHODS",
    "AaclOptions",
    "Adaptation",
    "Impala",
    "ImpalaOptions",
    "ImpalaState",
    "action_representations",
]
