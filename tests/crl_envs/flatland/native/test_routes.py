"""The routes observation, the controls and the penalties of `flatland-plus`."""

import itertools
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from crl_envs import FlatlandOptions, host_session
from crl_envs.flatland import native
from crl_envs.flatland.host.mirror import Mirror
from crl_envs.flatland.native import Flatland, FlatlandParams, Penalties, make_pools, routes
from crl_envs.flatland.rail import WEST
from helpers import same
from railways import MAPS, draw, single_track, start, train

TRAINS, STEPS = 34, 90
SHORTEST, DETOUR, STOP = range(3)
ENV = Flatland(TRAINS, "routes", choices_only=True, route_actions=True)
SCENARIOS = {
    **{kind: draw(MAPS[kind]) for kind in ("deadlock", "sparse", "corridor")},
    "crowd": draw(MAPS["sparse"] | {"trains": TRAINS, "speeds": [1, 0.5]}),
    "head-on": single_track(14, train(2, 12), train(11, 1, WEST)),
    "turning-off": single_track(14, train(1, 5), train(11, 7, WEST, departure=1)),
    "slow": single_track(14, train(1, 10, speed=Fraction(1, 2)), limit=24),
}


@cache
def pools():
    return dict(zip(SCENARIOS, make_pools([[one] for one in SCENARIOS.values()], TRAINS), strict=True))


@jax.jit
def roll_out(params, actions):
    def step(state, given):
        railway = params.pool.railway(0)
        commands = ENV.controls.commands(railway, state.trains, state.stuck, given)
        state, timestep = ENV.transition(state, commands, jnp.zeros(TRAINS, int), params)
        found = routes.follow(railway, state.trains)
        shared = partial(routes.shared, railway, state.trains, found, routes.users(railway, found))
        return state, (state, timestep, commands, shared(True), shared(False))

    return jax.lax.scan(step, ENV.reset(jax.random.PRNGKey(0), params)[0], actions)[1]


def played(name, actions=SHORTEST, penalties=()):
    params = FlatlandParams(pools()[name], progress_reward=False, penalties=Penalties(*penalties))
    return jax.device_get(roll_out(params, np.broadcast_to(actions, (STEPS, TRAINS)).astype(np.int32)))


def wandering(name):
    return played(name, np.random.default_rng(0).choice(3, (STEPS, TRAINS), p=[0.7, 0.2, 0.1]))


def walk(rail, place, target, first=None):
    """The cells of a route, on the host's own graph."""
    cells = [place >> 2]
    while exit := first or rail.best_exit(place, target):
        place, first = exit.place, None
        cells.append(place >> 2)
    return cells[: routes.REACH + 1]


def first_stretch(own, other, opposite):
    moves = {(b, a) if opposite else (a, b): i for i, (a, b) in enumerate(itertools.pairwise(other))}
    hits = [pair in moves for pair in itertools.pairwise(own)]
    if True not in hits:
        return None
    begin = hits.index(True)
    length = [*hits, False].index(False, begin) - begin
    return begin, length, moves[own[begin], own[begin + 1]] - (length - 1) * opposite


@pytest.mark.parametrize("name", ["sparse", "corridor", "crowd"])
def test_shared_stretches_are_those_that_walking_the_routes_finds(name):
    scenario, (states, _, _, *stretches) = SCENARIOS[name], wandering(name)
    rail, railway, compared = scenario.rail, pools()[name].railway(0), 0
    for time in range(0, STEPS, 15):
        trains = jax.tree.map(lambda x, time=time: x[time], states.trains)
        positions = np.asarray(railway.position(trains.place)).tolist()
        underway = np.flatnonzero(~trains.done).tolist()
        places = {i: rail.place(positions[i], int(trains.place[i]) & 3) for i in underway}
        shortest = {i: walk(rail, places[i], scenario.trains[i].target) for i in underway}
        for i in underway:
            target = scenario.trains[i].target
            best = rail.best_exit(places[i], target)
            detours = [exit for exit in rail.exits(places[i]) if best and exit != best and trains.on_map[i]]
            reaching = [exit for exit in detours if rail.distances(target)[exit.place] < np.inf]
            for route, own in enumerate([shortest[i], *(walk(rail, places[i], target, x) for x in reaching)]):
                for j in set(underway) - {i}:
                    for found, opposite in zip(stretches, (True, False), strict=True):
                        expected = first_stretch(own, shortest[j], opposite)
                        got = tuple(x[time, j, route, i] for x in found)
                        assert got == expected if expected else got[1] == 0
                        compared += bool(expected)
    assert compared > 20


@pytest.mark.parametrize("name", ["deadlock", "sparse", "corridor", "crowd"])
def test_a_stuck_train_stays_stuck_and_never_arrives(name):
    states, timesteps, *_ = wandering(name)
    assert (states.stuck[1:] >= states.stuck[:-1]).all()
    assert not (states.stuck[-1] & states.trains.done[-1]).any()
    assert not (states.stuck & timesteps.deciding).any()
    assert name != "crowd" or states.stuck[-1].sum() > 2


def test_a_deadlock_costs_once_as_soon_as_it_is_certain():
    states, timesteps, *_ = played("head-on", penalties=(0.0, 1.0, 2.0))
    assert states.trains.on_map[:, 0].argmax() == 1  # Nine cells apart.
    np.testing.assert_array_equal(timesteps.reward[:, :2].T, [[0, -3] + [0] * (STEPS - 2)] * 2)
    states, timesteps, *_ = played("turning-off", penalties=(0.0, 1.0, 2.0))
    assert states.trains.done[-1].all() and not timesteps.reward.any()


@pytest.mark.parametrize(("waits", "overdue"), [(0, 0), (4, 0), (5, 1)])
def test_each_step_of_waiting_costs_and_so_does_the_one_that_makes_arrival_impossible(waits, overdue):
    actions = np.where(np.arange(STEPS) <= waits, STOP, SHORTEST)[:, None]
    states, timesteps, *_ = played("slow", actions, (0.01, 1.0, 0.0))
    assert states.trains.done[-1, 0] == (not overdue)
    assert timesteps.reward[:, 0].sum() == pytest.approx(-0.01 * waits - overdue, abs=1e-5)
    assert timesteps.reward[waits, 0] == pytest.approx(-0.01 * (waits > 0) - overdue, abs=1e-5)


def test_waiting_costs_more_on_the_map_than_before_departure():
    actions = np.random.default_rng(0).choice([SHORTEST, STOP], (STEPS, TRAINS))
    states, timesteps, *_ = played("corridor", actions, (0.0, 0.0, 0.0, 1.0))
    trains = states.trains  # All at speed 1, so each step on the map is a move or a wait.
    stood = trains.on_map[:-1] & trains.on_map[1:] & (trains.place[:-1] == trains.place[1:])
    np.testing.assert_array_equal(timesteps.reward[1:], -1.0 * (stood & ~states.stuck[1:]))
    assert timesteps.reward.any() and (timesteps.deciding & ~trains.on_map).sum() > 7


def test_a_train_is_asked_only_where_it_has_a_choice():
    assert np.flatnonzero(played("slow")[1].deciding[:, 0]).tolist() == [0]
    states, timesteps, *_ = wandering("corridor")
    rail, railway = SCENARIOS["corridor"].rail, pools()["corridor"].railway(0)
    could = np.asarray(jax.vmap(partial(native.deciding, railway))(states.trains)) & ~states.stuck
    positions = np.asarray(railway.position(states.trains.place))
    for time, i in np.argwhere(could & states.trains.on_map):
        exits = rail.exits(rail.place(positions[time, i], states.trains.place[time, i] & 3))
        junction = rail.cells[exits[0].place >> 2].bit_count() > 2
        assert timesteps.deciding[time, i] == (len(exits) > 1 or junction)
        assert timesteps.action_mask[time, i].tolist() == [True, len(exits) > 1, True]
    assert 0 < timesteps.deciding.sum() < could.sum() / 2


def test_a_waiting_train_is_asked_in_its_turn_and_waits_until_then():
    env = replace(ENV, wait_steps=4)
    params, step = FlatlandParams(pools()["turning-off"]), jax.jit(partial(env.step, jax.random.PRNGKey(0)))
    state, asked, on_map = env.reset(jax.random.PRNGKey(0), params)[0], [], []
    for time in range(14):
        state, timestep = step(state, jnp.full(TRAINS, STOP if time < 9 else SHORTEST), params)
        asked.append(timestep.deciding[:2])
        on_map.append(state.trains.on_map[:2])
    assert [(np.flatnonzero(x) + 1).tolist() for x in np.transpose(asked)] == [[4, 8, 12], [3, 7, 11]]
    assert np.argmax(on_map, 0).tolist() == [12, 11]


@pytest.mark.slow
def test_the_host_back_end_restarts_in_the_scenario_that_flatland_rl_does():
    lanes = {"kind": "deadlock", "width": 8, "trains": 2, "speeds": [1], "malfunction_rate": 0}
    env, params = FlatlandOptions(backend="host", map=lanes, route_actions=True, pool_size=8).build()
    key, actions, scenarios = jax.random.PRNGKey(0), jnp.full(2, SHORTEST), set()
    hosted, compiled = (jax.jit(partial(one.step, key, action=actions)) for one in (env, env.native))
    with host_session():
        state = env.reset(key, params)[0]
        for _ in range(150):
            expected = compiled(state.native, params=params.native)[1]
            state, timestep = hosted(state, params=params)
            fields = [
                (x.reward, x.deciding, x.ended, x.observation[x.deciding]) for x in (timestep, expected)
            ]
            assert same(*fields)
            scenarios.add(int(state.native.scenario))
    assert len(scenarios) > 2


def test_the_mirror_of_flatland_rl_is_the_compiled_state():
    scenario, (states, _, commands, *_) = SCENARIOS["crowd"], wandering("crowd")
    episode, mirror = (
        start(type(scenario)(scenario.rail, scenario.trains, scenario.time_limit)),
        Mirror(scenario),
    )
    for time in range(STEPS):
        episode.step(dict(enumerate(commands[time].tolist())))
        seen, underway = mirror.read(episode.env), ~states.trains.done[time]
        assert seen.time == time + 1 and (seen.state == states.trains.state[time]).all()
        for name in ("place", "progress", "broken_for"):
            assert (getattr(seen, name) == getattr(states.trains, name)[time])[underway].all()


def test_replay_loses_nothing_of_the_observation():
    observation, packing = wandering("crowd")[1].observation, ENV.spec.packing
    assert observation.shape[-1:] == ENV.spec.observation_shape and np.abs(observation).max() < 4
    np.testing.assert_array_equal(packing.unpack(packing.pack(observation)), observation)


def test_varied_maps_vary():
    options = FlatlandOptions(map={"kind": "varied", "width": 32, "height": 32, "trains": 16}, pool_size=24)
    scenarios = options.scenarios().draw()
    assert len({one.rail.grid.shape for one in scenarios}) == 3
    assert {one.train_count for one in scenarios} <= set(range(8, 17))
    for read in (
        lambda s: s.train_count,
        lambda s: s.malfunctions,
        lambda s: frozenset(t.speed for t in s.trains),
    ):
        assert len(set(map(read, scenarios))) > 5
