"""The runs that are stored here must open for good, with the meaning that they had. Never remake them.

Those named after a learner were trained on four devices. The others have what format 1 treated differently:
large observations and rewards in tests/lottery.py, an action mask in Gymnasium's Taxi, and wrappers with
running statistics. Those named after a method hold a state of their own kind, from the middle of a task.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import gymnasium_envs  # noqa: F401  (It registers the environment of one run.)
from crl_jax.formats import FormatError, migrate
from crl_lab import (
    CrlError,
    export_policy,
    load_config,
    load_plugin,
    load_results,
    load_run,
    load_sweep,
    sweep_status,
    train,
)
from crl_lab.config import format_1
from crl_lab.config.migrations import _CHAINS, FORMAT_VERSION, upgrade
from crl_lab.report.grouping import compare
from helpers import files_of

STORED = Path(__file__).parent / "stored"
FIRST = STORED / "format-1"
RUNS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.glob("*/*/summary.json"))
LOTTERY = {
    "env": "lottery",
    "scale": "smoke",
    "evaluation": {"episodes": 16},
    "tasks": [{"actions": ["low", "high"]}, {}],
}


@pytest.fixture(autouse=True)
def lottery(no_plugins_left):
    load_plugin(Path(__file__).with_name("lottery.py"))


def unfinished_copy(stored, folder):
    run = shutil.copytree(stored, folder)
    (run / "summary.json").unlink()
    shutil.rmtree(run / "checkpoints" / str(load_results(stored).boundaries[-1]))
    return run


def test_every_version_has_fixtures_and_a_step_in_every_chain():
    assert {name.split("/")[0] for name in RUNS} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}
    assert {len(steps) for steps in _CHAINS.values()} == {FORMAT_VERSION - 1}


def test_a_chain_applies_the_steps_after_a_version_and_refuses_unknown_ones():
    steps = [lambda text: text + "a", lambda text: text + "b"]
    assert [migrate("", version, steps) for version in (1, 2, 3)] == ["ab", "b", ""]
    for version, message in ((4, "Upgrade crl-jax"), (0, "no release"), ("1", "no release")):
        with pytest.raises(FormatError, match=message):
            migrate("", version, steps)
    with pytest.raises(CrlError, match=r"format version 99.*Upgrade"):
        load_config({"format_version": 99, "preset": "minigrid-expansion"})


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * ("/method-" in x)) for x in RUNS]
)
def test_a_stored_run_opens_and_scores_what_it_logged(name):
    before, logged = files_of(STORED / name), load_results(STORED / name).values
    found = load_run(STORED / name).evaluate()
    assert found[0].keys() == logged.keys()
    for metric, values in logged.items():
        np.testing.assert_allclose(np.transpose([x[metric] for x in found]), values[:, -1], 1e-4, 1e-4)
    assert files_of(STORED / name) == before


@pytest.mark.parametrize("version", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_a_stored_export_scores_what_its_run_logged(version):
    found = [metrics["return"][0] for metrics in load_run(version / "lottery-export").evaluate()]
    np.testing.assert_allclose(found, load_results(version / "lottery-dqn").returns[0, -1], atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * (name.endswith(("/dqn", "/on-policy")) or "/method-" in name)
        )
        for name in RUNS
        if not name.endswith(("taxi", "normalised"))  # Their simulators ended with their process.
    ],
)
def test_a_stored_run_resumes_on_one_device(name, tmp_path):
    stored, run = load_results(STORED / name), unfinished_copy(STORED / name, tmp_path / "run")
    resumed = train(run / "config.yaml", run, progress=False)
    steps = sorted(int(path.name) for path in (STORED / name / "checkpoints").iterdir())
    assert resumed.record["resumed"][-1]["step"] == steps[-2]
    np.testing.assert_allclose(resumed.returns, stored.returns, 1e-4, 1e-4)
    found, expected = (
        pd.read_csv(x / "training.csv").set_index(["seed", "step", "metric"])["value"]
        for x in (run, STORED / name)
    )
    np.testing.assert_allclose(found[expected.index], expected, rtol=0.02, atol=1e-4)


def test_old_defaults_are_written_out_and_shown():
    ft, dqn, taxi = (load_run(FIRST / name).config for name in ("lottery-ft", "lottery-dqn", "taxi"))
    assert (ft.env["clip_rewards"], ft.learner["scale_observations"]) == (True, False)
    assert (dqn.env["clip_rewards"], dqn.learner["scale_rewards"], dqn.steps_per_task) == (False, False, 400)
    assert (taxi.env["action_masks"], taxi.evaluation.sampled) == (False, False)
    shown = load_results(FIRST / "lottery-dqn").record["changes"]
    assert shown.items() >= {"steps_per_task": 400, "learner.scale_rewards": False}.items()
    assert load_results(FIRST / "taxi").record["changes"]["env.action_masks"] is False
    assert (
        not {"env.clip_rewards", "learner.scale_rewards"}
        & load_results(FIRST / "impala").record["changes"].keys()
    )


@pytest.mark.parametrize(("method", "clipped"), [("ft", True), ("dqn", False), ("ppo", False)])
def test_an_old_configuration_of_a_game_keeps_its_rewards(method, clipped):
    old = load_config("atlantis-expansion", method=method).to_dict()
    new_keys = ["clip_rewards", "episodic_life", "scale_observations", "scale_rewards", "sampled"]
    for key in new_keys + ["blue_screen", "network"] * (method != "ft"):
        for section in ("env", "learner", "evaluation"):
            old[section].pop(key, None)
    assert format_1.wrote(old)
    assert [load_config(old).env[key] for key in ("clip_rewards", "episodic_life")] == [clipped, clipped]


def test_the_command_that_began_an_old_run_resumes_it_with_the_old_defaults(tmp_path, capsys):
    run = unfinished_copy(FIRST / "lottery-dqn", tmp_path / "run")
    with pytest.raises(CrlError, match="another configuration"):
        train(LOTTERY, run, method="dqn", overrides={"steps_per_task": 800})
    resumed = train(LOTTERY, run, method="dqn", progress=False)
    assert "steps_per_task=400" in capsys.readouterr().err
    np.testing.assert_allclose(resumed.returns, load_results(FIRST / "lottery-dqn").returns, atol=1e-4)
    written = yaml.safe_load((run / "config.yaml").read_text())
    assert (written["format_version"], written["learner"]["scale_rewards"]) == (FORMAT_VERSION, False)
    assert load_run(run).config == load_run(FIRST / "lottery-dqn").config


def test_the_seeds_that_are_added_to_an_old_sweep_get_its_defaults(tmp_path):
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(LOTTERY))
    unfinished_copy(FIRST / "lottery-dqn", tmp_path / "out/own/dqn/seed-0")
    plan = load_sweep({"presets": str(tmp_path / "own.yaml"), "methods": "dqn", "seeds": 2}, tmp_path / "out")
    assert [(x.state, x.run.config.steps_per_task, x.run.program) for x in sweep_status(plan)] == [
        ("stopped", 400, 0),
        ("new", 400, 0),
    ]


def test_an_old_run_can_be_exported_and_shares_a_table_with_a_new_one(tmp_path):
    export_policy(FIRST / "taxi", tmp_path / "export")
    assert load_run(tmp_path / "export").config == load_run(FIRST / "taxi").config
    train(FIRST / "taxi/config.yaml", tmp_path / "new", first_seed=1, progress=False)
    (comparison,) = compare([FIRST / "taxi", tmp_path / "new"])
    assert [run.seeds for run in comparison.runs] == [[0], [1]]


def test_an_old_export_can_be_trained_further(tmp_path):
    settings = LOTTERY | {"start_from": str(FIRST / "lottery-export"), "steps_per_task": 200}
    further = train(settings, tmp_path / "run", method="dqn", progress=False)
    np.testing.assert_allclose(
        further.returns[:, 0], load_results(FIRST / "lottery-dqn").returns[:, -1], atol=1e-4
    )


@pytest.mark.parametrize(
    ("preset", "method", "old"),
    [
        ("flatland-custom", "dqn", {"learner.keep_replay": False, "evaluation.measure": "return"}),
        (
            "flatland-custom",
            "cde",
            {"learner.fisher": "taken", "method.ranking_episodes": 0, "method.rank_by": "score"}
            | {"evaluation.measure": "return"},
        ),
        ("cartpole-physics", "cde+cbp", {"learner.fisher": "taken", "method.cde.ranking_episodes": 0}),
        ("minigrid-expansion", "ft", {"evaluation.unseen_actions": True}),
        ("minigrid-contraction", "ft", {}),
    ],
)
def test_a_run_of_format_4_keeps_and_shows_just_the_old_defaults_that_matter_to_it(preset, method, old):
    config = load_config(preset, method=method, overrides=old)
    stored = config.to_dict()
    for section in (stored["learner"], stored["evaluation"], stored["method"].get("cde", stored["method"])):
        for key in ("keep_replay", "fisher", "measure", "unseen_actions", "ranking_episodes"):
            section.pop(key, None)
    assert load_config(stored | {"format_version": 4}) == config
    record = upgrade("record", {"format_version": 4, "config": stored, "changes": {}}, 4, Path())
    assert record["changes"] == old


def test_a_shortened_copy_of_a_configuration_of_format_4_still_loads():
    short = {"preset": "minigrid-contraction", "method": "ft"}
    assert load_config(short | {"format_version": 4}) == load_config(short)
