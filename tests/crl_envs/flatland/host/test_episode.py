import copy
from fractions import Fraction

import numpy as np
import pytest

from crl_envs import FlatlandOptions
from crl_envs.flatland.host.references import DRIVERS
from crl_envs.flatland.host.simulator import MEASURES, REWARD, TRUNCATED, UNDERWAY, FlatlandSetup
from crl_envs.flatland.rail import FORWARD, NOTHING, STOP, WEST
from railways import MAPS, draw, single_track, start, train


def play(episode, action):
    rewards = []
    while not episode.over:
        rewards.append(episode.step(episode.complete([action] * len(episode.views))))
    return np.array(rewards)


def test_each_train_is_rewarded_for_its_own_progress():
    episode = start(single_track(12, train(1, 4, arrival=3), train(6, 11, departure=3), limit=20))
    rewards = play(episode, FORWARD)
    # Becoming ready and entering are no progress. The first train arrives two steps late.
    assert rewards[:, 0].tolist() == [-1, -1, -0.05, -0.05, -2.05, 0, 0, 0, 0]
    assert rewards[:, 1].tolist() == [-1, -1, -1, -1, -0.05, -0.05, -0.05, -0.05, -0.05]
    assert episode.measures() == pytest.approx(
        {"return": -8.4 / 2, "completion": 1, "score": -12.4 / (3 * 20 * 2), "normalised_reward": 1 - 2 / 40}
    )


@pytest.mark.parametrize(("penalised", "last_reward"), [(True, -1 - 10), (False, -1)])
def test_the_time_limit_is_either_charged_for_or_a_truncation(penalised, last_reward):
    setup = FlatlandSetup(single_track(12, train(1, 10), limit=4), lateness_penalty=penalised)
    simulator, _ = setup.start([0])
    measures, (status,), _ = [simulator.step([STOP], False) for _ in range(4)][-1]
    assert status[[REWARD, UNDERWAY, TRUNCATED]].tolist() == [last_reward, not penalised, not penalised]
    assert measures[MEASURES.index("return")] == -4 - 10


def test_completion_counts_arrivals_and_not_done_flags():
    episode = start(single_track(14, train(4, 13), train(9, 0, WEST), train(1, 2), limit=20))
    play(episode, FORWARD)
    assert all(episode.env.dones.values())
    assert episode.measures()["completion"] == pytest.approx(1 / 3)


def test_a_train_that_never_leaves_scores_about_minus_a_third():
    episode = start(single_track(12, train(1, 10), limit=40))
    play(episode, STOP)
    assert episode.measures()["score"] == pytest.approx(-(40 + 10) / 120)


@pytest.mark.parametrize("kind", ["deadlock", "corridor"])
def test_the_normalised_reward_is_flatlands(kind):
    episode = start(draw(MAPS[kind]))
    totals, step = np.zeros(len(episode.views)), episode.env.step

    def watched_step(actions):
        result = step(actions)
        totals[:] += [float(reward) for reward in result[1].values()]
        return result

    episode.env.step = watched_step
    play(episode, FORWARD)
    expected = episode.env.rewards.normalize(*totals, num_agents=len(totals), max_episode_steps=episode.time)
    assert episode.measures()["normalised_reward"] == pytest.approx(expected)
    assert expected < 1


def test_slow_trains_arrive_where_the_usual_loop_strands_them():
    scenario = single_track(12, train(1, 10, speed=Fraction(1, 5)), limit=400, malfunctions=(0.1, 1, 3))
    usual = []
    for seed in range(5):
        ours, theirs = start(scenario, seed), start(scenario, seed)
        play(ours, FORWARD)
        assert ours.measures()["completion"] == 1
        while not theirs.over:
            theirs.step({0: FORWARD if theirs.deciding[0] else NOTHING})
        usual.append(theirs.measures()["completion"])
    assert usual == [0] * 5


def test_malfunctions_have_flatlands_rate_and_durations():
    episode = start(single_track(4, train(1, 2), limit=20_000, malfunctions=(0.05, 2, 4)))
    counters = [0]
    while not episode.over:
        episode.step({0: NOTHING})
        counters.append(episode.views[0].broken_for)
    counters = np.array(counters)
    after_a_sound_step = counters[1:][counters[:-1] == 0]
    assert set(after_a_sound_step) == {0, 2, 3, 4}  # Durations of 3 to 5, less the step just taken.
    assert (after_a_sound_step > 0).mean() == pytest.approx(1 - np.exp(-0.05), rel=0.1)


@pytest.mark.parametrize("kind", ["pathfinding", "deadlock"])
def test_the_mask_keeps_one_action_for_each_outcome(kind):
    scenario = draw(MAPS[kind] | {"trains": 1, "malfunction_rate": 0, "speeds": [0.6]}, seed=1)
    episode, rng, choices = start(scenario), np.random.default_rng(0), set()
    while not episode.over and episode.time < 70:
        useful = episode.useful_actions(0)
        if episode.deciding[0]:
            outcomes = []
            for action in range(5):
                trial = copy.copy(episode)
                trial.env = copy.deepcopy(episode.env, {id(episode.env.rail): episode.env.rail})
                trial.step({0: action})
                outcomes.append(trial.views[0])
            assert len({outcome for outcome, kept in zip(outcomes, useful, strict=True) if kept}) == sum(
                useful
            )
            assert len(set(outcomes)) == sum(useful)
            choices.add(sum(useful))
        episode.step(episode.complete([rng.choice(np.flatnonzero(useful)).item()]))
    assert choices == {2, 3}


def completions(policy, options, episodes):
    found = []
    for seed in range(episodes):
        episode = start(draw(options, seed), seed)
        drive = DRIVERS[policy](episode, np.random.default_rng(seed))
        while not episode.over:
            episode.step(drive())
        found.append(episode.measures()["completion"])
    return np.mean(found)


def test_the_shortest_path_always_solves_pathfinding():
    assert completions("shortest-path", {"kind": "pathfinding", "size": 16}, 30) == 1


def test_the_corridor_separates_the_reference_policies():
    """The calibration itself takes 300 episodes: see experiments/flatland_corridor.py."""
    assert completions("random", "corridor", 30) <= 0.12
    assert 0.22 <= completions("shortest-path", "corridor", 30) <= 0.43
    assert 0.62 <= completions("deadlock-avoidance", "corridor", 15) <= 0.9


def test_preparing_maps_ahead_changes_no_episode():
    setup = FlatlandSetup(FlatlandOptions(map={"kind": "pathfinding", "size": 5, "trains": 2}).map.build())
    plain, prepared = setup.start([1])[0], setup.start([1])[0]
    rng, trips = np.random.default_rng(0), set()
    for action in rng.integers(5, size=(300, 2)).tolist():
        np.testing.assert_equal(prepared.step(action, True), plain.step(action, True))
        trips.add(plain.episode.scenario.trains[0].target)
        if prepared.can_prepare and rng.random() < 0.1:
            prepared.prepare()
            assert not prepared.can_prepare
    assert len(trips) > 5
