"""What Flatland's options say of themselves."""

import jax
import pytest

from crl_envs import FlatlandOptions, ScenarioList
from crl_envs.flatland.host.hosted import HostedFlatland
from crl_envs.flatland.host.mirrored import MirroredFlatland
from crl_envs.flatland.native import Flatland

POOL_SIZES = {"pool_size", "evaluation_pool_size"}
CHOICES = [
    {},
    {"observation": "paper", "action_mask": False, "lateness_penalty": True},
    {"observation": "routes"},
    {"choices_only": True},
    {"route_actions": True},
    {"wait_steps": 2},
    {"progress_reward": False},
    {"standing_penalty": 0.1},
]


@pytest.mark.parametrize("backend", ["native", "host"])
@pytest.mark.parametrize("choices", CHOICES, ids=str)
def test_pool_sizes_are_idle_exactly_where_no_pool_is_planned(backend, choices):
    options = FlatlandOptions(backend=backend, **choices)
    env, params = options.plan(1, "training")
    has_pool = any(isinstance(leaf, ScenarioList) for leaf in jax.tree.leaves(params))
    assert options.idle_options().keys() == (set() if has_pool else POOL_SIZES)
    assert has_pool == (backend == "native" or choices not in CHOICES[:2])
    assert env.spec.scaled


@pytest.mark.parametrize(
    ("family", "idle"),
    [
        ("pathfinding", {"deadlock_penalty"}),
        ({"kind": "pathfinding", "trains": 2, "malfunction_rate": 0.1}, set()),
        ({"kind": "corridor", "malfunction_rate": 0}, {"map.malfunction_duration"}),
        ({"kind": "deadlock", "width": 3, "lanes": 2}, {"map.link_probability"}),
        ({"kind": "deadlock", "width": 3, "lanes": 3}, set()),
    ],
)
def test_a_map_makes_options_idle(family, idle):
    assert FlatlandOptions(map=family).idle_options().keys() == idle


@pytest.mark.parametrize(
    ("choices", "implementation", "kind", "note"),
    [
        ({"route_actions": True}, "native", Flatland, None),
        ({"backend": "host", "lateness_penalty": True}, "hosted", HostedFlatland, "is hosted"),
        ({"backend": "host", "wait_steps": 2}, "mirrored", MirroredFlatland, "because of wait_steps:"),
        ({"backend": "host", "observation": "routes"}, "mirrored", MirroredFlatland, "of observation:"),
        ({"backend": "host", "delay_penalty": 1}, "mirrored", MirroredFlatland, "because of delay_penalty:"),
    ],
)
def test_the_options_say_which_implementation_they_select(choices, implementation, kind, note):
    options = FlatlandOptions(**choices)
    assert options.implementation == implementation
    assert type(options.plan(1, "training")[0]) is kind
    assert note in options.backend_note if note else options.backend_note is None
