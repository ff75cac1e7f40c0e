"""Every method and environment that a configuration can name."""

import aacl_jax
import cde_jax
import crl_envs
from crl_jax.recipe import Recipe

METHODS: dict[str, Recipe] = {**aacl_jax.METHODS, **cde_jax.METHODS}
ENVIRONMENTS: dict[str, type[crl_envs.EnvOptions]] = {
    "minigrid": crl_envs.MiniGridOptions,
    "four-rooms": crl_envs.FourRoomsOptions,
    "lava-crossing": crl_envs.LavaCrossingOptions,
    "bigfish": crl_envs.BigfishOptions,
    "atlantis": crl_envs.AtlantisOptions,
    "flatland": crl_envs.FlatlandOptions,
    "envpool": crl_envs.EnvpoolOptions,
    "gymnasium": crl_envs.GymnasiumOptions,
    "gymnax": crl_envs.GymnaxOptions,
}
