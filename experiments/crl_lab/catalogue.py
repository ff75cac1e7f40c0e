"""Every method and environment that a configuration can name."""

import aacl_jax
import crl_envs
from crl_jax.recipe import Recipe

METHODS: dict[str, Recipe] = {**aacl_jax.METHODS}
ENVIRONMENTS = {**crl_envs.ENVIRONMENTS}
