from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

import aacl_jax
from crl_envs import MiniGridOptions
from crl_lab import ENVIRONMENTS, METHODS, CrlError, load_config, load_sweep
from crl_lab.config.presets import PRESETS
from crl_lab.config.resolve import changes_from_preset
from crl_lab.config.scales import SCALES
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.schedule import Schedule

CLEAN = """\
env: {name: minigrid, random_start: false}
method: {name: aacl, ssl_softmax: current}
steps_per_task: 3000000
learner:
  learning_rate: 0.0001
tasks:
  - actions: [turn-left, forward]
    name: "no"
  - actions: [left, forward-right]
    env: {size: 10}
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **arguments):
        path = tmp_path / "mine.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, **arguments)

    return write_and_load


def test_presets_have_the_papers_sequences():
    presets = [name for name in PRESETS if name.startswith("minigrid")]
    sizes = {name: [len(task.actions) for task in load_config(name).build_tasks()] for name in presets}
    assert sizes == {
        "minigrid-expansion": [3, 5, 7],
        "minigrid-contraction": [7, 5, 3],
        "minigrid-expansion-contraction": [3, 7, 5],
        "minigrid-contraction-expansion": [5, 3, 7],
        "minigrid-5-tasks": [3, 5, 7, 5, 3],
        "minigrid-20-tasks": [3, 5, 7, 5, 3] * 4,
        "minigrid-partial": [3, 4, 4],
        "minigrid-complete": [2, 2, 2],
    }


def test_the_paper_scale_has_the_papers_settings():
    config = load_config("minigrid-expansion", scale="paper")
    assert (config.steps_per_task, config.evaluation.interval, config.evaluation.episodes) == (3e6, 1e5, 10)
    assert config.learner.items() >= {"batch_size": 256, "unroll_length": 20, "learning_rate": 4e-4}.items()
    assert (
        config.method.items() >= {"ewc_lambda": 2e4, "exploration_steps": 1e4, "embedding_size": 256}.items()
    )
    assert config.env.items() >= {"name": "minigrid", "size": 6, "random_start": True, "frames": 3}.items()


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("method", METHODS)
def test_a_stored_configuration_reads_back_the_same(method, scale, tmp_path):
    preset = "minigrid-5-tasks" if method in aacl_jax.METHODS else "flatland-rehearsal"
    config = load_config(preset, method=method, scale=scale, overrides={"learner.learning_rate": 1e-5})
    RunDirectory(tmp_path).write_config(config)
    assert load_config(tmp_path / "config.yaml") == config
    assert changes_from_preset(config) == {"learner.learning_rate": 1e-5}
    assert config.build_learner().hyper["learning_rate"] == 1e-5


def test_a_file_describes_its_own_tasks(load):
    first, second = load(CLEAN).build_tasks()
    assert (first.name, first.steps, first.params) == ("no", 3_000_000, (6, False))
    assert second.params == (10, False)
    assert second.action_mask.tolist() == [0, 0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("3000000", "3e6").replace("0.0001", "1e-4"),
        CLEAN.replace("3000000", "3_000_000").replace("10}", "010}"),
        CLEAN.replace('"no"', "no").replace("false", "No"),
        CLEAN.upper().replace('"NO"', "no"),
        CLEAN.replace("turn-left", "Turn_Left").replace("learning_rate", "learning-rate"),
        CLEAN.replace("learner:\n  learning_rate", "Learner.learning-rate"),
        CLEAN.replace("env: {size: 10}", "env.size: 10"),
        CLEAN.replace("    env: {size: 10}", "tasks.1.env.size: 10"),
        CLEAN.replace("{name: minigrid, random_start: false}", "minigrid\nenv.random_start: false"),
        CLEAN.replace(
            "{name: aacl, ssl_softmax: current}", "\nmethod.ssl_softmax: current\nmethod.name: aacl"
        ),
        CLEAN.replace("{size: 10}", "{<<: {size: 10}}") + "evaluation:\n",
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, content):
    assert load(content) == load(CLEAN)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60))
BAD_FILES = {
    "is empty": "# nothing\n",
    "does not hold `key: value`": "- a\n",
    "'seeds' appears again on line 12": CLEAN + "seeds: 1\nSeeds: 2\n",
    "learner.learning_rate is given twice": CLEAN + "learner.learning_rate: 0.1\n",
    "line 2: not valid YAML.*spaces, not tabs": "learner:\n\tbatch_size: 2\n",
    "non-breaking spaces": "env:\xa0\n  size: 5",
    "not UTF-8": "name: café".encode("latin-1"),
    "larger than 1 MB": CLEAN + "#" * 1_000_000,
    "more than 100,000 values": BOMB,
    "nested more than 20": "a: " + "[" * 100_000,
    "nested more than 20 levels": MERGES,
    "nested more than 20 levels deep": "a: &a [*a]",
    "could not determine a constructor": "name: !!python/object/apply:os.getcwd []",
    "Did you mean 'preset'": "prest: minigrid-expansion",
    "tasks is missing": "env: minigrid\nmethod: ft",
    "tasks.0.actions: is empty": "preset: minigrid-expansion\ntasks:\n  - actions:\n",
    "steps_per_task is '3,000': should be a whole number": CLEAN.replace("3000000", "3,000"),
    "learner should hold": "preset: minigrid-expansion\nlearner: [fast]",
    "unknown learner 'fast'": "preset: minigrid-expansion\nlearner: fast",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(load, message):
    with pytest.raises(CrlError, match=rf"mine\.yaml.*{message}"):
        load(BAD_FILES[message])


def test_later_layers_win(load):
    text = "preset: minigrid-expansion\nseeds: 2\nlearner: {batch_size: 4, hidden_size: 5}"
    config = load(text, scale="smoke", seeds=3, overrides={"learner.batch_size": 6, "tasks.1.steps": "1e3"})
    assert (config.seeds, config.learner["batch_size"], config.learner["hidden_size"]) == (3, 6, 5)
    assert [task.steps for task in config.build_tasks()] == [1600, 1000, 1600]
    assert changes_from_preset(config) == {
        "learner.batch_size": 6,
        "learner.hidden_size": 5,
        "tasks": "custom",
    }
    assert load_config("minigrid-expansion").tasks[1].steps is None


def test_a_scale_cannot_only_relabel_a_resolved_configuration(load):
    with pytest.raises(CrlError, match="would change only the label"):
        load_config(load_config("minigrid-expansion", scale="smoke"), scale="paper")
    assert load("preset: minigrid-expansion\nscale: paper", scale="smoke").steps_per_task == 1600


def test_another_method_keeps_the_options_that_it_shares(load):
    assert load(CLEAN, method="aacl-e").method["ssl_softmax"] == "current"
    assert load(CLEAN, method="ft").method == load(CLEAN, overrides={"method": "FT"}).method == {"name": "ft"}


def test_an_override_of_an_aliased_task_changes_one_task(load):
    config = load(
        "preset: minigrid-expansion\ntasks: [&t {actions: [left]}, *t]", overrides={"tasks.0.steps": 5}
    )
    assert [task.steps for task in config.tasks] == [5, None]


def test_a_sweep_file_takes_dotted_keys(tmp_path):
    start = "presets: minigrid-expansion\nmethods: ft\n"
    nested = (
        "set: {env: {size: 8}, learner.discount: 0.9}\ngrid: {learner: {batch_size: [2]}}\nslurm: {cpus: 3}"
    )
    dotted = "env.size: 8\nSet.Learner.discount: 0.9\ngrid.learner.batch-size: [2]\nslurm.CPUs: 3"
    plans = []
    for text in (nested, dotted):
        (tmp_path / "sweep.yaml").write_text(start + text)
        plans.append(load_sweep(tmp_path / "sweep.yaml"))
    assert plans[0] == plans[1]
    assert (plans[1].runs[0].config.env["size"], plans[1].options.slurm.cpus) == (8, 3)


def test_a_plugins_options_keep_their_spelling_and_their_free_form_values(load, monkeypatch):
    class Own(MiniGridOptions):
        wallColour: str = "grey"
        extra: dict[str, Any] = Field(default_factory=dict)
        names: dict[str, str] = Field(default_factory=dict)

    monkeypatch.setitem(ENVIRONMENTS, "own", Own)
    env = 'env: {name: own, wallColour: 7, Extra: {aB: {C-d: 7, e: "7"}}, names: {Red: no}}'
    config = load(f"{env}\nmethod: ft\ntasks: [{{}}]")
    expected = {"wallColour": "7", "extra": {"aB": {"C-d": 7, "e": "7"}}, "names": {"Red": "no"}}
    assert config.env.items() >= expected.items()
    assert load_config(config) == config


JUNK = st.recursive(
    st.none() | st.sampled_from(["", "1", "-1", "nan", "1e999999999", "ft", "left", "minigrid"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "size", "actions"]), inner)
    ),
    max_leaves=4,
)
KEYS = "name scale seeds method method.name env env.name env.size learner learner.channels evaluation tasks"


@pytest.mark.parametrize(
    "key", [*KEYS.split(), "tasks.0", "tasks.0.env", "tasks.0.actions", "seeds.x", "tasks.x"]
)
@given(value=JUNK)
def test_any_override_gives_a_runnable_configuration_or_a_short_error(key, value):
    try:
        config = load_config("minigrid-expansion", overrides={key: value})
    except CrlError as error:
        assert len(str(error)) < 400
    else:
        assert config.build_learner().steps_per_update > 0
        assert load_config(config) == config


@given(
    st.lists(st.lists(st.integers(1, 200_000), min_size=1, max_size=3), min_size=1, max_size=4),
    st.integers(2000, 150_000),
    st.integers(1, 300_000),
)
def test_a_schedule_spends_each_budget_and_resumes_anywhere(budgets, per_update, interval):
    schedule = Schedule(budgets, per_update, interval, 100_000)
    chunks = list(schedule.chunks())
    for task, stages in enumerate(budgets):
        own = [chunk for chunk in chunks if chunk.task == task]
        spent = sum(chunk.updates for chunk in own) * per_update
        for stage, budget in enumerate(stages):
            within = [chunk for chunk in own if chunk.stage == stage]
            assert budget <= sum(chunk.updates for chunk in within) * per_update < budget + per_update
            assert [chunk.begins_stage for chunk in within] == [True] + [False] * (len(within) - 1)
        assert [chunk.begins_task for chunk in own] == [chunk.ends_task for chunk in reversed(own)]
        assert [chunk.begins_task for chunk in own] == [True] + [False] * (len(own) - 1)
        due = {
            step
            for step in range(per_update, spent, per_update)
            if step // interval > (step - per_update) // interval
        }
        assert {chunk.step - schedule.boundaries[task] for chunk in own if chunk.evaluates} == due | {spent}
    middle = len(chunks) // 2
    assert list(schedule.chunks(chunks[middle].step)) == chunks[middle + 1 :]
