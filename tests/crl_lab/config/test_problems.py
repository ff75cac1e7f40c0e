"""The problem belongs to the environment and the preset, and an option that changes nothing is refused."""

import json
from dataclasses import dataclass

import jax.numpy as jnp
import pytest

from crl_envs import EnvOptions
from crl_jax import EnvSpec, TimeStep
from crl_lab import ENVIRONMENTS, CrlError, load_config, load_sweep, train
from crl_lab.config.presets import PRESETS
from crl_lab.config.scales import SCALES
from crl_lab.training.experiment import Experiment
from crl_lab.training.memory import bytes_of

POLE = {"env": {"name": "gymnax", "id": "CartPole-v1"}, "tasks": [{}]}
SPARSE = {"env": "flatland", "tasks": [{}]}
NO_BREAKDOWNS = {"kind": "corridor", "malfunction_rate": 0}


def problem_of(config):
    return config.model_dump(exclude={"method", "learner"})


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "preset", list({(x.env, name == "flatland-plus"): name for name, x in PRESETS.items()}.values())
)
def test_every_method_gets_the_same_environment_budget_and_evaluation(preset, scale):
    names = ["cde", "dqn", "bbf", "ppo", "a2c"] + ["ft", "aacl", "clear"] * ("flatland" not in preset)
    expected = problem_of(load_config(preset, scale=scale))
    assert [
        name for name in names if problem_of(load_config(preset, method=name, scale=scale)) != expected
    ] == []


def test_only_the_games_clip_rewards_and_only_atlantis_ends_at_a_lost_life():
    found = {
        preset: {
            (task.clip_rewards, task.episodic_life)
            for task in load_config(preset, method="dqn").build_tasks()
        }
        for preset in ("atlantis-expansion", "bigfish-expansion", "minigrid-expansion", "cartpole-physics")
    }
    assert list(found.values()) == [{(True, True)}, {(True, False)}, {(False, False)}, {(False, False)}]


@pytest.mark.parametrize(
    ("source", "method", "changes"),
    [
        ("minigrid-expansion", "ft", {"learner.sample_spacing": 5}),
        ("minigrid-expansion", "aacl", {"learner.sample_spacing": 5}),
        ("minigrid-expansion", "aacl-o", {"method.ewc_lambda": 5}),
        ("minigrid-expansion", "ft", {"env.clip_rewards": True}),
        ("minigrid-expansion", "ft", {"tasks.1.env.episodic_life": True}),
        ("minigrid-expansion", "ppo", {"learner.scale_observations": False}),
        ("minigrid-expansion", "ft", {"evaluation.time_limit": 50}),
        ("minigrid-expansion", "ft", {"learner.network": "dense", "learner.channels": [4]}),
        ("bigfish-expansion", "ft", {"env.episodic_life": True}),
        ("bigfish-expansion", "dqn", {"learner.scale_rewards": False}),
        ("bigfish-expansion", "aacl", {"method.encoder_input": "stack"}),
        (POLE, "ft", {"learner.channels": [4]}),
        (POLE, "cde", {"method.rank_by": "score"}),
        (POLE, "dqn", {"learner.hidden_sizes": [], "learner.layer_norm": True}),
        (POLE, "ft", {"env.name": "gymnasium", "env.keep_statistics": False}),
        (SPARSE, "dqn", {"env.map": NO_BREAKDOWNS, "env.map.malfunction_duration": [1, 2]}),
        (SPARSE, "dqn", {"env.backend": "host", "env.pool_size": 5}),
    ],
)
def test_an_option_that_can_have_no_effect_is_refused(source, method, changes):
    *_, key = changes
    with pytest.raises(CrlError, match=f"^{key} would have no effect, because"):
        load_config(source, method=method, overrides=changes)


@pytest.mark.parametrize(
    ("source", "method", "key", "value"),
    [
        ("minigrid-expansion", "ewc", "learner.sample_spacing", 5),
        ("minigrid-expansion", "pc", "learner.sample_spacing", 5),
        ("bigfish-expansion", "ft", "learner.sample_spacing", 10),
        (POLE, "ft", "learner.channels", []),
        (SPARSE, "cde", "method.rank_by", "score"),
        (SPARSE, "dqn", "env.pool_size", 5),
    ],
)
def test_the_same_option_is_taken_where_it_has_an_effect_or_is_the_default(source, method, key, value):
    assert load_config(source, method=method, overrides={key: value}).option(key) == value


def test_a_comparison_gives_an_option_only_to_the_methods_that_it_affects():
    file = {"preset": "minigrid-expansion", "method": "ewc", "learner": {"sample_spacing": 5}}
    assert load_config(file, method="ft") == load_config("minigrid-expansion", method="ft")
    settings = {"presets": "minigrid-expansion", "grid": {"learner.sample_spacing": [1, 5]}}
    runs = load_sweep(settings | {"methods": ["ft", "ewc"]}).runs
    assert [run.path.parent.name for run in runs] == ["ft", "sample_spacing=1", "sample_spacing=5"]
    with pytest.raises(CrlError, match="sample_spacing would have no effect"):
        load_sweep(settings | {"methods": "ft"})


@dataclass(frozen=True)
class Corridor:
    """Ends only by leaving, which pays 2. Staying pays the parameter."""

    shown: int
    spec = EnvSpec((1,), ("stay", "leave"))

    def reset(self, key, params):
        return jnp.int32(0), TimeStep.first(jnp.ones(self.shown), jnp.ones(2, bool))

    def step(self, key, state, action, params):
        reward = jnp.where(action == 1, 2.0, params)
        return state, self.reset(key, params)[1].replace(reward=reward, terminated=action == 1)


class CorridorOptions(EnvOptions):
    """A corridor"""

    shown: int = 1
    pay: str = "0"

    def build(self, agents=1):
        assert self.model_dump().keys() == {"shown", "pay"}
        return Corridor(self.shown), float(self.pay)


@pytest.fixture
def corridor(monkeypatch):
    monkeypatch.setitem(ENVIRONMENTS, "corridor", CorridorOptions)
    return {"env": "corridor", "method": "a2c", "scale": "smoke", "steps_per_task": 200}


def test_an_episode_without_an_end_is_cut_and_the_run_says_so(corridor, tmp_path, capsys):
    settings = corridor | {"tasks": [{"actions": ["stay"]}, {}], "env.pay": "0.25"}
    results = train(settings, tmp_path / "run", overrides={"evaluation.time_limit": 40}, progress=False)
    assert capsys.readouterr().err.count("task 0 (1 action) did not end, and were cut after 40 steps") == 1
    assert [results.values[name][0, -1, 0] for name in ("return", "length", "cut")] == [10, 40, 1]
    best = results.references["best-constant"]
    assert (best["return"].tolist(), best["action"].tolist()) == ([[10, 10]], [[0, 0]])
    assert results.references["random"]["cut"].tolist() == [[1, 0]]

    experiment = Experiment(load_config(settings))
    assert experiment.play(None, experiment.active_tasks[0], 1)["length"].tolist() == [100_000]


def test_a_compiled_environments_faults_are_named(corridor, tmp_path):
    settings = corridor | {"tasks": [{"actions": ["stay"]}], "evaluation.time_limit": 40}
    with pytest.raises(CrlError, match=r"observation from its reset has shape \(3,\).*calls for \(1,\)"):
        train(settings | {"env.shown": 3}, tmp_path / "run", progress=False)
    with pytest.raises(CrlError, match=r"task 0 \(1 action\) needs mending.*NaN"):
        train(settings | {"env.pay": "nan"}, tmp_path / "run", progress=False)
    experiment = Experiment(load_config(settings | {"env.pay": "nan"}))
    with pytest.raises(CrlError, match="a reward that is NaN"):
        experiment.train_chunk(
            experiment.begin_task(experiment.init(), task := experiment.stages[0][0]), task, 1
        )


@pytest.mark.slow
def test_a_game_reports_its_sampled_return_and_its_best_constant_action(crl):
    """In Freeway, always going up crosses the road now and then, and a policy that dithers never does."""
    env = "env={name: gymnax, id: Freeway-MinAtar, arguments: {max_steps_in_episode: 150}}"
    arguments = "--scale", "smoke", "--method", "a2c", "--out", "run", "--set", env, "tasks=[{}]"
    status, output, _ = crl("train", "cartpole-physics", *arguments)
    assert (status, "Sampled return" in output, "best-constant" in output) == (0, True, True)
    (task,) = json.loads(crl("eval", "run", "--references", "--json")[1])["tasks"]
    best, random = (task["references"][name] for name in ("best-constant", "random"))
    assert (best["action"], best["return"][0] > max(*random["return"], *task["sampled_return"])) == (
        [1],
        True,
    )


@pytest.mark.parametrize("method", ["dqn", "ppo"])
def test_a_boundary_of_a_task_holds_the_replay_only_once(method):
    # PPO has a replay only if its environments cannot make equal shares of an update's steps.
    uneven = {"learner.environments": 3}
    experiment = Experiment(load_config("minigrid-expansion", method=method, scale="smoke", overrides=uneven))
    state, task = experiment.state_shapes(), experiment.stages[0][0]
    replay = bytes_of(state.replay)
    function = experiment.programs.begin_task if method == "ppo" else experiment.programs.end_task
    memory = function.lower(state, experiment.seeds, task).compile().memory_analysis()
    assert memory.alias_size_in_bytes >= replay
    assert memory.output_size_in_bytes - memory.alias_size_in_bytes < replay / 10


def test_tasks_are_named_by_their_games_and_wrappers():
    tasks = [
        {},
        {"env": {"id": "Acrobot-v1"}},
        {"wrappers": {"shift": 0.5, "permute": True, "reward_scale": 9}},
    ]
    config = load_config({"env": {"name": "gymnax", "id": "CartPole-v1"}, "method": "ft", "tasks": tasks})
    assert [task.name for task in config.build_tasks()] == [
        "CartPole-v1, 2 actions",
        "Acrobot-v1, 3 actions",
        "CartPole-v1, 2 actions, shifted and permuted by draw 2, rewards × 9",
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wrappers": {"shift": True}}, "standard deviation, such as 2, and not true"),
        ({"tasks": [{"env": "Acrobot-v1"}]}, "write its env as {id: Acrobot-v1}"),
        ({"from": "runs/first"}, "give --from RUN_DIR"),
        ({"method": "weight-clipping+trac"}, "trac needs weights that go as far .*weight-clipping rules out"),
    ],
)
def test_slips_in_a_sequence_are_explained(settings, message):
    with pytest.raises(CrlError, match=message):
        load_config({"preset": "cartpole-shift"} | settings)
