"""Every method and environment that a configuration can name."""

import aacl_jax
import cde_jax
from crl_envs import EnvOptions, FlatlandOptions, MiniGridOptions
from crl_jax.recipe import Recipe

METHODS: dict[str, Recipe] = {**aacl_jax.METHODS, **cde_jax.METHODS}
ENVIRONMENTS: dict[str, type[EnvOptions]] = {"minigrid": MiniGridOptions, "flatland": FlatlandOptions}
