"""Flatland's effects generators and stops: in files, on the host back end, and under `RailPolicy`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flatland.core.effects_generator import (
    EffectsGenerator,
    MultiEffectsGeneratorWrapped,
    find_all_effects_generators,
)
from flatland.envs.malfunction_effects_generators import (
    ConditionalMalfunctionEffectsGenerator,
    IntermediateStopMalfunctionEffectsGenerator,
    MalfunctionEffectsGenerator,
    condition_stopped_cells_and_range,
    on_map_state_condition,
)
from flatland.envs.malfunction_generators import Malfunction, MalfunctionParameters, ParamMalfunctionGen
from flatland.envs.persistence import RailEnvPersister
from flatland.envs.record_steps_effects_generator import RecordStepsEffectsGenerator

from crl_envs import FlatlandOptions, UnsupportedScenarioError, host_session, load_scenario, scenario_of
from crl_envs.flatland.host.mirror import as_seen
from crl_envs.flatland.host.rail_env import scenario_seen_in
from crl_envs.flatland.rail import EAST, FORWARD, STOP
from crl_envs.flatland.scenario import ExtraMalfunctions, Malfunctions, Stop
from crl_lab.rail_policy import RailPolicy
from locations import ROOT
from railways import single_track, start, train

# The stop is due at step 1 and to be left at step 12, so a train is both late and early there.
CALLING = train(1, 8)._replace(stops=(Stop((((0, 3), EAST),), 12, 1),))
DELAYS = ExtraMalfunctions(Malfunctions(1.0, 2, 5), "at stops")


def ordinary(*figures):
    return MalfunctionEffectsGenerator(ParamMalfunctionGen(MalfunctionParameters(*figures)))


def saved_with(path, *effects):
    env = start(single_track(10, CALLING, train(2, 7, departure=9), limit=60)).env
    env.effects_generator = MultiEffectsGeneratorWrapped(*effects)
    RailEnvPersister.save(env, path)
    return path


def history(env):
    """Each step's places, breakdowns and rewards, when the trains stand at every other step."""
    steps = []
    while not env.dones["__all__"]:
        rewards = env.step(dict.fromkeys(env.get_agent_handles(), FORWARD if len(steps) % 2 else STOP))[1]
        trains = [
            (a.current_configuration, a.malfunction_handler.malfunction_down_counter) for a in env.agents
        ]
        steps.append((trains, dict(rewards)))
    return steps


EFFECTS = {
    "delays at stops": lambda: [IntermediateStopMalfunctionEffectsGenerator(1, 2, 5), ordinary(0.05, 7, 9)],
    "late delays": lambda: [IntermediateStopMalfunctionEffectsGenerator(1, 2, 5, earliest_malfunction=7)],
    "a few on the map": lambda: [
        ConditionalMalfunctionEffectsGenerator(0.5, 1, 3, 4, 2, on_map_state_condition)
    ],
    "after the ordinary": lambda: [ordinary(0.3, 1, 1), ConditionalMalfunctionEffectsGenerator(0.3, 3, 3, 2)],
    "nested": lambda: [
        MultiEffectsGeneratorWrapped(ordinary(0.2, 1, 2), RecordStepsEffectsGenerator()),
        ordinary(0.1, 4, 5),
        ordinary(0, 0, 0),
    ],
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_files_effects_strike_as_in_flatland_given_the_same_random_numbers(name, tmp_path):
    scenario = load_scenario(path := saved_with(tmp_path / "a.pkl", *EFFECTS[name]()))
    struck = 0
    for seed in range(3):
        ours, theirs = start(scenario).env, RailEnvPersister.load_new(path)[0]
        assert scenario_of(theirs).extra_malfunctions == scenario.extra_malfunctions
        assert scenario_seen_in(theirs).malfunctions == scenario.malfunctions
        for env in (ours, theirs):
            env.np_random = np.random.RandomState(seed)
            for effect in find_all_effects_generators(env.effects_generator, MalfunctionEffectsGenerator):
                figures = effect.malfunction_generator.MFP
                # Ours has a stream of its own, and at a rate of 0 Flatland's would still use up numbers.
                effect.malfunction_generator = ParamMalfunctionGen(figures) if figures[0] else lambda _: None
        assert history(ours) == history(theirs)
        struck += sum(agent.malfunction_handler.num_malfunctions for agent in ours.agents)
    assert struck
    with pytest.raises(UnsupportedScenarioError, match=r"extra malfunctions.*--backend host"):
        FlatlandOptions().build_for(scenario)


def test_delays_differ_between_episodes_and_leave_the_ordinary_breakdowns_alone():
    plain = single_track(10, CALLING, train(2, 7, departure=99), malfunctions=(0.2, 1, 2))
    delayed = replace(plain, extra_malfunctions=(DELAYS,))
    with_delays, without = (history(start(scenario).env) for scenario in (delayed, plain))
    assert with_delays == history(start(delayed).env) != without
    assert [trains[1] for trains, _ in with_delays] == [trains[1] for trains, _ in without]
    assert any(trains[1][1] for trains, _ in without)
    only_delayed = replace(delayed, malfunctions=Malfunctions())
    assert len({str(history(start(only_delayed, seed).env)) for seed in range(4)}) > 1


@pytest.mark.parametrize("options", [{}, {"progress_reward": False}], ids=["hosted", "mirrored"])
def test_the_host_keeps_the_fractions_of_penalties_at_stops(options):
    scenario = single_track(10, CALLING)
    theirs, actions, penalty = start(scenario).env, [], 0
    while not theirs.dones["__all__"]:
        (agent,) = theirs.agents
        arriving = agent.current_configuration == ((0, 3), EAST) and STOP not in actions
        actions.append(STOP if arriving else FORWARD)
        penalty += theirs.step({0: actions[-1]})[1][0]
    assert penalty % 1

    env, params = FlatlandOptions(backend="host", **options).build_for(scenario)
    with host_session():
        state, step = env.reset(key := jax.random.PRNGKey(0), params)[0], jax.jit(env.step)
        for action in actions:
            state, timestep = step(key, state, jnp.array([action]), params)
        assert float(timestep.info["normalised_reward"]) == pytest.approx(1 + penalty / scenario.time_limit)


class Signalman(EffectsGenerator):
    """Holds the first train once. Like much of users' code, it cannot be saved."""

    def on_episode_step_start(self, env, *args, **kwargs):
        if env._elapsed_steps == 4:
            env.agents[0].malfunction_handler.malfunction_down_counter = 5
        return env

    def __getstate__(self):
        raise NotImplementedError


def test_code_that_a_scenario_cannot_hold_is_refused_and_not_dropped():
    for effect, message in (
        (EffectsGenerator(on_episode_step_start=print), "callbacks"),
        (MalfunctionEffectsGenerator(lambda _: Malfunction(3)), "custom malfunction generator"),
        (
            ConditionalMalfunctionEffectsGenerator(
                1, 1, 1, condition=condition_stopped_cells_and_range(0, 9, [])
            ),
            "condition_stopped_cells_and_range",
        ),
    ):
        env = start(single_track(10, CALLING)).env
        env.effects_generator = effect
        with pytest.raises(UnsupportedScenarioError, match=message):
            scenario_of(env)


def test_an_agent_sees_the_same_of_a_live_environment_as_of_its_file(tmp_path):
    path = saved_with(tmp_path / "a.pkl", *EFFECTS["delays at stops"]())
    live, stored = scenario_seen_in(RailEnvPersister.load_new(path)[0]), as_seen(load_scenario(path))
    assert (live.rail.key, live.trains, live.time_limit) == (
        stored.rail.key,
        stored.trains,
        stored.time_limit,
    )


@pytest.mark.slow
def test_rail_policy_drives_whatever_flatland_simulates():
    policy, arrivals = RailPolicy(ROOT / "checkpoints" / "flatland-plus"), []
    for effect in (
        EffectsGenerator(),
        Signalman(),
        IntermediateStopMalfunctionEffectsGenerator(0.1, 2, 5),
        MalfunctionEffectsGenerator(lambda _: None),
    ):
        env = start(single_track(10, CALLING)).env
        env.effects_generator = effect
        while not env.dones["__all__"]:
            env.step(policy.act_many([0], [env]))
        arrivals.append(env.agents[0].arrival_time)
    assert None not in arrivals
    assert arrivals[1] > arrivals[0] == arrivals[3]
