"""IMPALA for tasks whose action sets change, and the AACL paper's methods."""

from aacl_jax.adaptation import Adaptation
from aacl_jax.impala import Impala
from aacl_jax.methods import METHODS
from aacl_jax.options import ImpalaOptions
from aacl_jax.state import ImpalaState

__all__ = ["METHODS", "Adaptation", "Impala", "ImpalaOptions", "ImpalaState"]
