"""Environments that follow the contract in `crl_jax.environment`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crl_envs.flatland.archive import read_scenarios, write_scenarios
    from crl_envs.flatland.files import load_scenario
    from crl_envs.flatland.options import FlatlandOptions
    from crl_envs.flatland.rail_env import scenario_of
    from crl_envs.flatland.scenario import UnsupportedScenarioError
    from crl_envs.flatland.splits import ScenarioList
    from crl_envs.flatland.stored import ScenarioFileError
    from crl_envs.games.envpool_games import AtlantisOptions, BigfishOptions, EnvpoolOptions
    from crl_envs.games.gymnasium_games import GymnasiumOptions
    from crl_envs.games.gymnax_games import GymnaxOptions
    from crl_envs.games.running_statistics import load_statistics
    from crl_envs.games.spaces import FrameReader
    from crl_envs.host.bridge import host_session
    from crl_envs.host.simulator import HostError
    from crl_envs.mazes import FourRooms, FourRoomsOptions, LavaCrossing, LavaCrossingOptions
    from crl_envs.minigrid import EmptyRoom, MiniGridOptions, RoomParams
    from crl_envs.options import EnvOptions

__all__ = [
    "AtlantisOptions",
    "BigfishOptions",
    "EmptyRoom",
    "EnvOptions",
    "EnvpoolOptions",
    "FlatlandOptions",
    "FourRooms",
    "FourRoomsOptions",
    "FrameReader",
    "GymnasiumOptions",
    "GymnaxOptions",
    "HostError",
    "LavaCrossing",
    "LavaCrossingOptions",
    "MiniGridOptions",
    "RoomParams",
    "ScenarioFileError",
    "ScenarioList",
    "UnsupportedScenarioError",
    "host_session",
    "load_scenario",
    "load_statistics",
    "read_scenarios",
    "scenario_of",
    "write_scenarios",
]

# Imported on first use, so that the bridge's workers do not each load JAX.
_MODULES = {
    "AtlantisOptions": "games.envpool_games",
    "BigfishOptions": "games.envpool_games",
    "EmptyRoom": "minigrid",
    "EnvOptions": "options",
    "EnvpoolOptions": "games.envpool_games",
    "FlatlandOptions": "flatland.options",
    "FourRooms": "mazes",
    "FourRoomsOptions": "mazes",
    "FrameReader": "games.spaces",
    "GymnasiumOptions": "games.gymnasium_games",
    "GymnaxOptions": "games.gymnax_games",
    "HostError": "host.simulator",
    "LavaCrossing": "mazes",
    "LavaCrossingOptions": "mazes",
    "MiniGridOptions": "minigrid",
    "RoomParams": "minigrid",
    "ScenarioFileError": "flatland.stored",
    "ScenarioList": "flatland.splits",
    "UnsupportedScenarioError": "flatland.scenario",
    "host_session": "host.bridge",
    "load_scenario": "flatland.files",
    "load_statistics": "games.running_statistics",
    "read_scenarios": "flatland.archive",
    "scenario_of": "flatland.rail_env",
    "write_scenarios": "flatland.archive",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
