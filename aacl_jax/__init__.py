"""IMPALA, and the AACL paper's methods for tasks whose action sets change."""

from aacl_jax.impala import Impala, ImpalaState
from aacl_jax.methods import METHODS
from aacl_jax.methods.aacl import AACL, AaclOptions, action_representations
from aacl_jax.options import ImpalaOptions

__all__ = [
    "AACL",
    "METHODS",
    "AaclOptions",
    "Impala",
    "ImpalaOptions",
    "ImpalaState",
    "action_representations",
]
