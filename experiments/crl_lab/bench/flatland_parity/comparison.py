"""One episode in flatland-rl and in the compiled simulator, with the same actions and breakdowns."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flatland.envs.step_utils.states import TrainState

from crl_envs.flatland import native
from crl_envs.flatland.host.episode import Episode
from crl_envs.flatland.host.rail_env import Breakdowns
from crl_envs.flatland.host.references import DRIVERS
from crl_envs.flatland.measures import MEASURES
from crl_envs.flatland.rail import ACTIONS
from crl_envs.flatland.scenario import Scenario
from crl_envs.flatland.tree import FEATURES, TreeObserver
from crl_lab.bench.flatland_parity.rare_cases import rare_cases
from crl_lab.bench.flatland_parity.stock_tree import (
    all_slots,
    compact_slots,
    papers_vector,
    stock_observer,
    working_conflicts,
)

# Unlike the `random` reference, these also steer the trains that are not asked.
_ODDS = {"random": [0.2] * 5, "mostly-forward": [0.04, 0.2, 0.52, 0.2, 0.04]}
POLICIES = (*_ODDS, "shortest-path", "deadlock-avoidance")
_TRAINS = 16
_ROUNDED = ("reward", "paper_vector", "compact_vector", *MEASURES)


def compare_episode(scenario: Scenario, policy: str, seed: int) -> Counter[str]:
    """Play one episode in both simulators, and count the train-steps, rare cases and mismatches.

    The values of a field that differed are counted under "mismatch in NAME".
    """
    episode, count = Episode(scenario, np.random.default_rng(seed)), scenario.train_count
    breakdowns = Breakdowns(scenario.malfunctions, np.random.default_rng(seed))
    drive, rail = _driver(policy, episode, seed), scenario.rail
    # Flatland's own tree fails where the track breaks off.
    breaks_off = any(exit.place is None for place in range(4 * rail.grid.size) for exit in rail.exits(place))
    episode.env.distance_map.set(None)  # Flatland then finds the distances itself.
    episode.env.distance_map.get()
    observer = TreeObserver(scenario) if breaks_off else stock_observer(episode.env)
    pool = native.make_pool([scenario], _TRAINS)
    params = native.FlatlandParams(pool, lateness_penalty=True)
    state, counts = _start(params), Counter[str]()

    def padded(values: list[Any]) -> np.ndarray:
        return np.array(values + [0] * (pool.trains - count), np.int32)

    while not episode.over:
        given = drive()
        actions = [int(getattr(given[train], "value", given[train])) for train in range(count)]
        broken = [(breakdowns.generate(None) or [0])[0] for _ in range(count)]
        # No action has any effect on a train that is not yet due.
        steered = {a.handle: actions[a.handle] for a in episode.env.agents if a.state != TrainState.WAITING}
        rewards = episode.step(given)
        expected = _flatlands_view(episode, observer) | {"reward": dict(enumerate(rewards))}
        if policy not in _ODDS:
            expected[policy] = steered
        state, found = _step(state, padded(actions), padded(broken), params)
        counts += _mismatches(expected, jax.device_get(found)) + rare_cases(episode.env, actions)
        counts.update(train_steps=count, stock_observations=len(expected["paper_vector"]))
    return counts


def _driver(policy: str, episode: Episode, seed: int) -> Callable[[], Mapping[int, Any]]:
    rng, count = np.random.default_rng([seed, 1]), episode.scenario.train_count
    if policy in _ODDS:
        return lambda: dict(enumerate(rng.choice(len(ACTIONS), count, p=_ODDS[policy]).tolist()))
    return DRIVERS[policy](episode, rng)


def _flatlands_view(episode: Episode, observer: Any) -> dict[str, Any]:
    """Return flatland-rl's value of each compared field: a single one, or one for each train."""
    env, width = episode.env, episode.scenario.rail.width
    info, agents = env.get_info_dict(), dict(enumerate(env.agents))
    underway = [train for train, view in enumerate(episode.views) if not view.arrived]
    if isinstance(observer, TreeObserver):
        observer.update(episode.views)
        roots, trees = {}, {train: observer.observe(train)[:, :FEATURES].tolist() for train in underway}
    else:
        with working_conflicts():
            roots = {
                train: root for train, root in observer.get_many(list(agents)).items() if train in underway
            }
        trees = {train: compact_slots(root) for train, root in roots.items()}
    return episode.measures() | {
        "position": {train: divmod(view.place >> 2, width) for train, view in enumerate(episode.views)},
        "heading": {train: view.place & 3 for train, view in enumerate(episode.views)},
        "on_map": {train: agent.current_configuration is not None for train, agent in agents.items()},
        "state": {train: int(state) for train, state in info["state"].items()},
        "speed": {train: float(speed) for train, speed in info["speed"].items()},
        "broken_for": info["malfunction"],
        "action_required": info["action_required"],
        "deciding": dict(enumerate(episode.deciding)),
        "flatland_reward": {train: float(reward) for train, reward in env.rewards_dict.items()},
        "ended": {train: env.dones[train] for train in agents},
        "over": env.dones["__all__"],
        "action_mask": {train: episode.useful_actions(train) for train in underway},
        "tree": trees,
        "compact_vector": {train: papers_vector(tree) for train, tree in trees.items()},
        "paper_vector": {train: papers_vector(all_slots(root)) for train, root in roots.items()},
    }


@jax.jit
def _start(params: native.FlatlandParams) -> native.FlatlandState:
    return native.Flatland(params.pool.trains).reset(jax.random.PRNGKey(0), params)[0]


@jax.jit
def _step(state: native.FlatlandState, actions: Any, breakdowns: Any, params: native.FlatlandParams) -> Any:
    railway, arguments = params.pool.railway(0), (state, actions, breakdowns, params)
    after, timestep = native.Flatland(params.pool.trains, "compact").transition(*arguments)
    trains = after.trains
    return after, timestep.info | {
        "position": railway.position(trains.place),
        "heading": trains.place & 3,
        "on_map": trains.on_map,
        "state": trains.state,
        "speed": native.speed(railway, trains),
        "broken_for": trains.broken_for,
        "action_required": native.deciding(railway, trains),
        "deciding": timestep.deciding,
        "flatland_reward": jnp.float32(after.totals.lateness - state.totals.lateness),
        "reward": timestep.reward,
        "ended": timestep.ended,
        "over": timestep.ended.all(),
        "action_mask": timestep.action_mask,
        "tree": native.tree(railway, trains)[..., :FEATURES],
        "compact_vector": timestep.observation,
        "paper_vector": native.Flatland(params.pool.trains, "paper").transition(*arguments)[1].observation,
        "shortest-path": native.shortest_path(railway, state.trains),
        "deadlock-avoidance": native.deadlock_avoidance(railway, state.trains),
    }


def _mismatches(expected: dict[str, Any], found: dict[str, np.ndarray]) -> Counter[str]:
    counts = Counter[str]()
    for name, values in expected.items():
        ours, theirs = (
            (found[name][list(values)], list(values.values()))
            if isinstance(values, dict)
            else (found[name][None], [values])
        )
        if theirs:
            exact = np.array(theirs).astype(np.float32 if ours.dtype.kind == "f" else np.int64)
            equal = np.isclose(ours, exact, rtol=5e-7, atol=5e-7) if name in _ROUNDED else ours == exact
            counts[f"mismatch in {name}"] = int((~equal.reshape(len(exact), -1).all(1)).sum())
    return counts
