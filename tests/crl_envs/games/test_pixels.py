"""Bigfish and Atlantis against envpool's own Python API."""

import sys

import envpool
import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import crl_lab
from aacl_jax import Impala, ImpalaOptions
from crl_envs import AtlantisOptions, BigfishOptions, host_session
from crl_envs.games.envpool_batch import EnvpoolSetup
from crl_envs.host.bridge import registered, seed_of
from crl_jax import Task, activate, evaluate
from crl_jax.evaluation import RandomPolicy, episode_keys
from crl_lab.training.experiment import Experiment
from helpers import distance, same

KEY = jax.random.PRNGKey(0)
# Procgen's numbers for stay, up, down, left, right, up-left, up-right, down-left and down-right.
BIGFISH = [4, 5, 3, 1, 7, 2, 8, 0, 6]
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


@pytest.fixture(autouse=True)
def session():
    with host_session():
        yield


class Oracle:
    """One game, used as envpool's README shows: the step after an ending is the reset."""

    def __init__(self, game, seed):
        self.is_atari = game == "atlantis"
        if self.is_atari:
            self.pool = envpool.make_gymnasium("Atlantis-v5", seed=seed, use_fire_reset=False)
        else:
            self.pool = envpool.make_gymnasium("BigfishEasy-v0", seed=[seed])
        self.begin(self.pool.reset()[0])

    def begin(self, observation):
        for press in (1, 2) * self.is_atari:
            observation = self.pool.step(np.array([press]))[0]
        self.observation = observation[0].transpose(1, 2, 0)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.pool.step(
            np.array([action if self.is_atari else BIGFISH[action]])
        )
        self.observation = reached = observation[0].transpose(1, 2, 0)
        if terminated[0] or truncated[0]:
            self.begin(self.pool.step(np.array([0]))[0])
        return reached, reward[0], terminated[0], info.get("lives", [0])[0]


def task_of(game, split="training", actions=None, **options):
    env, params = {"bigfish": BigfishOptions, "atlantis": AtlantisOptions}[game](**options).plan(1, split)
    return activate([Task(game, env, params, actions or env.spec.action_names, 10**6)])[0]


def oracle_for(game, task, key):
    return Oracle(game, registered(int(task.params)).envpool_seed(seed_of(key).tolist()))


@pytest.mark.parametrize(
    ("game", "count", "steps"),
    [("bigfish", 3, 400), pytest.param("atlantis", 1, 2200, marks=pytest.mark.slow)],
)
def test_every_step_is_envpools_and_none_is_its_reset(game, count, steps):
    task, keys = task_of(game), jax.random.split(KEY, count)
    oracles, step = [oracle_for(game, task, key) for key in keys], jax.jit(type(task).step)
    state, timestep = jax.jit(type(task).reset)(task, keys)
    generator, ages, lives = np.random.default_rng(0), [0] * count, [None] * count
    endings = lost = best = 0
    for _ in range(steps):
        actions = generator.integers(task.env.spec.action_count, size=count)
        shown = np.asarray(timestep.observation)
        state, timestep = step(task, keys, state, actions)
        ours = jax.device_get(timestep)
        for row, oracle in enumerate(oracles):
            # Our stack starts with copies of the first frame, and envpool's with the presses.
            known = slice(-1 - min(ages[row], 3), None) if oracle.is_atari else slice(None)
            assert np.array_equal(shown[row][..., known], oracle.observation[..., known])
            if oracle.is_atari and not ages[row]:
                assert (shown[row] == shown[row][..., :1]).all()
            reached, reward, terminated, left = oracle.step(actions[row])
            assert np.array_equal(ours.final_observation[row][..., known], reached[..., known])
            assert (ours.reward[row], ours.terminated[row], ours.truncated[row]) == (
                reward,
                terminated,
                False,
            )
            life_lost = ours.life_lost is not None and ours.life_lost[row]
            assert life_lost == (lives[row] is not None and left < lives[row])
            ages[row], lives[row] = (0, None) if terminated else (ages[row] + 1, left)
            endings, lost, best = (
                endings + terminated,
                lost + (life_lost and not terminated),
                max(best, reward),
            )
    assert endings > 0
    assert (lost > 2 and best >= 100) if game == "atlantis" else (lost == 0 and best == 1)


@pytest.mark.parametrize(
    ("game", "action", "limit", "is_cut"),
    [
        ("bigfish", "stay", 6000, False),
        ("bigfish", "up", 9, True),
        ("atlantis", "noop", 10_000, False),
        ("atlantis", "fire", 300, True),
    ],
)
def test_returns_are_raw_and_per_game_across_lives_and_time_limits(game, action, limit, is_cut):
    task = task_of(game, "evaluation", (action,), time_limit=limit)
    found = jax.jit(lambda: evaluate(RandomPolicy(task.action_mask), task, KEY, 2, greedy=False))()
    for episode, key in enumerate(episode_keys(KEY, np.arange(2), 0)):
        oracle, rewards, over = oracle_for(game, task, key), [], False
        while not over and len(rewards) < limit:
            _, reward, over, _ = oracle.step(task.env.spec.action_names.index(action))
            rewards.append(reward)
        assert (found["return"][episode], found["length"][episode]) == (sum(rewards), len(rewards))
        assert (len(rewards) == limit) == is_cut
    assert game == "bigfish" or found["return"].min() >= 100


def test_a_repeated_action_is_played_until_its_game_ends_and_its_rewards_add_up():
    task, keys = task_of("bigfish", action_repeat=4, time_limit=150), jax.random.split(KEY, 4)
    oracles, step = [oracle_for("bigfish", task, key) for key in keys], jax.jit(type(task).step)
    state, ages, seen = jax.jit(type(task).reset)(task, keys)[0], [0] * 4, set()
    for actions in np.random.default_rng(0).integers(9, size=(150, 4)):
        state, timestep = step(task, keys, state, actions)
        ours = jax.device_get(timestep)
        for row, oracle in enumerate(oracles):
            rewards, dead = [], False
            while len(rewards) < 4 and not dead and ages[row] < 150:
                reached, reward, dead, _ = oracle.step(actions[row])
                rewards, ages[row] = [*rewards, reward], ages[row] + 1
            if ages[row] == 150 and not dead:
                oracle.begin(oracle.pool.reset()[0])
            assert (ours.reward[row], ours.terminated[row]) == (sum(rewards), dead)
            assert ours.truncated[row] == (ages[row] == 150)
            assert np.array_equal(ours.final_observation[row], reached)
            assert np.array_equal(ours.observation[row], oracle.observation)
            seen |= {
                ("dead", dead and len(rewards) < 4),
                ("cut", ages[row] == 150),
                ("fed", sum(rewards[:-1]) > 0),
            }
            ages[row] *= not ours.ended[row]
    assert len(seen) == 6


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(("game", "limit", "length"), [("bigfish", 150, 290), ("atlantis", 500, 600)])
@pytest.mark.slow
def test_the_learners_batch_has_only_real_steps(game, limit, length):
    task = task_of(game, actions=("stay",) if game == "bigfish" else ("noop",), time_limit=limit)
    task = task.replace(episodic_life=True)
    learner = Impala(
        task.env.spec, ImpalaOptions(batch_size=2, unroll_length=length, channels=(2,), hidden_size=2)
    )

    def collect():
        state = learner.init(KEY, task)
        return learner.collect(state, task)[1]

    batch, statistics = jax.device_get(jax.jit(collect)())
    over = batch.time[:, 1:] == 0
    assert statistics.counts["episodes"] == over.sum() >= 2
    assert statistics.sums["length"] == (batch.time[:, :-1] + 1)[over].sum()
    assert batch.time.max() < limit
    seen, reached = batch.observation, batch.final_observation
    assert seen.dtype == np.uint8
    assert ((seen[:, 1:] != reached[:, :-1]).any((2, 3, 4)) == over).all()
    # A lost life ends the value of a state, but not the game.
    assert ((batch.discount[:, :-1] == 0) & ~over).any() == (game == "atlantis")


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_no_two_runs_tasks_or_splits_share_an_environment_seed(monkeypatch, tmp_path):
    batches, make = [], EnvpoolSetup.make

    def spy(setup, seeds):
        batches.append((setup.evaluation, tuple(seeds)))
        return make(setup, seeds)

    monkeypatch.setattr(EnvpoolSetup, "make", spy)
    crl_lab.train("bigfish-expansion", tmp_path / "run", scale="smoke", seeds=2, progress=False)
    training = [seed for evaluation, seeds in batches if not evaluation and len(seeds) > 1 for seed in seeds]
    # A task is evaluated on the same games each time.
    evaluated = [
        seed
        for seeds in {seeds for evaluation, seeds in batches if evaluation and len(seeds) > 1}
        for seed in seeds
    ]
    assert len(training) >= 2 * 3 * 4
    assert len(evaluated) == 2 * 3 * 2
    assert len({*training, *evaluated}) == len(training) + len(evaluated)
    assert ({seed % 2 for seed in training}, {seed % 2 for seed in evaluated}) == ({0}, {1})

    # The same run serves the checks of what it leaves.
    logged = pd.read_csv(tmp_path / "run" / "evaluations.csv").query("step == 960 and metric == 'length'")
    restored = [means["length"] for means in crl_lab.load_run(tmp_path / "run").evaluate()]
    assert logged.sort_values(["eval_task", "seed"])["value"].tolist() == np.ravel(restored).tolist()
    assert set(pd.read_csv(tmp_path / "run" / "references.csv")["policy"]) == {"random", "best-constant"}
    assert Image.open(crl_lab.render_gif(tmp_path / "run", tmp_path / "fish.gif")).n_frames > 5


@pytest.mark.parametrize(("method", "lag"), [pytest.param("clear", 1, marks=pytest.mark.slow), ("ft", 2)])
def test_overlapping_gives_what_taking_turns_gives(method, lag):
    overrides = {"learner.policy_lag": lag, "learner.learning_rate": 0.01, "learner.channels": [2]}
    experiment = Experiment(
        crl_lab.load_config("bigfish-contraction", method=method, scale="smoke", seeds=2, overrides=overrides)
    )
    task, results = experiment.stages[0][0], []
    assert experiment.overlapped
    for train in (experiment.train_chunk, experiment.train_in_turn):
        state, _ = train(experiment.init(), task, 4)
        state, log = train(state, task, 2)
        results.append((state.model, log["abs_log_ratio"], state.actors.observation))
    assert distance(results[0][:2], results[1][:2]) < 1e-4 < results[0][1].min()
    assert same(results[0][2], results[1][2])


def test_a_missing_extra_or_qt_gives_the_install_command_before_training(crl, monkeypatch, tmp_path):
    def without_qt(*arguments, **keywords):
        raise ImportError("libQt5Gui.so.5: cannot open shared object file")

    monkeypatch.setattr(envpool, "make_gymnasium", without_qt)
    status, _, errors = crl("train", "bigfish-expansion", "--scale", "smoke", "--method", "ft")
    assert (status, "apt-get install libqt5gui5" in errors) == (1, True)
    monkeypatch.setitem(sys.modules, "envpool", None)
    status, _, errors = crl("train", "atlantis-expansion", "--scale", "smoke", "--method", "ft")
    assert (status, "pip install '.[pixels]'" in errors) == (1, True)
    assert not list(tmp_path.iterdir())


def test_replay_that_cannot_fit_is_refused_with_its_size_and_option(crl):
    status, _, errors = crl(
        "train", "bigfish-expansion", "--method", "clear", "--scale", "paper", "--seeds", 100
    )
    assert status == 1
    assert "Replay takes 6,5" in errors
    assert "lower method.replay_steps from 5,000,000" in errors
