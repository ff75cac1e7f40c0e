"""Environments that follow the contract in `crl_jax.environment`."""

from crl_envs.minigrid import EmptyRoom, MiniGridOptions, RoomParams

ENVIRONMENTS = {"minigrid": MiniGridOptions}

__all__ = ["ENVIRONMENTS", "EmptyRoom", "RoomParams"]
