"""Environments that follow the contract in `crl_jax.environment`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crl_envs.flatland.files import load_scenario
    from crl_envs.flatland.options import FlatlandOptions
    from crl_envs.flatland.stored import ScenarioFileError
    from crl_envs.host.bridge import host_session
    from crl_envs.host.simulator import HostError
    from crl_envs.minigrid import EmptyRoom, MiniGridOptions, RoomParams
    from crl_envs.options import EnvOptions

__all__ = [
    "EmptyRoom",
    "EnvOptions",
    "FlatlandOptions",
    "HostError",
    "MiniGridOptions",
    "RoomParams",
    "ScenarioFileError",
    "host_session",
    "load_scenario",
]

# Imported on first use, so that the bridge's workers do not each load JAX.
_MODULES = {
    "EmptyRoom": "minigrid",
    "EnvOptions": "options",
    "FlatlandOptions": "flatland.options",
    "HostError": "host.simulator",
    "MiniGridOptions": "minigrid",
    "RoomParams": "minigrid",
    "ScenarioFileError": "flatland.stored",
    "host_session": "host.bridge",
    "load_scenario": "flatland.files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
