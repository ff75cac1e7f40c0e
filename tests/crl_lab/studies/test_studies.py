"""The scripts for the papers' tables and figures."""

import json
import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from crl_lab import CrlError, Search, Study, load_results, resources, tune
from crl_lab.studies import study as module
from crl_lab.studies.tables import grid_table
from crl_lab.studies.tuning import best_options, trial_table
from helpers import files_of
from locations import ROOT

EXPERIMENTS = ROOT / "experiments"
SCRIPTS = runpy.run_path(str(EXPERIMENTS / "reproduce_all.py"))["SCRIPTS"]
SEQUENCE_SCRIPTS = [
    EXPERIMENTS / "cartpole_shift.py",
    EXPERIMENTS / "compiled_bigfish.py",
    EXPERIMENTS / "hindsight_room.py",
    *sorted(EXPERIMENTS.glob("minatar_*.py")),
]


@pytest.fixture
def script(monkeypatch, tmp_path, capsys):
    """Runs one at the smoke scale, and gives what it printed."""

    def call(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, "--scale=smoke", f"--out={tmp_path}", *flags])
        runpy.run_path(str(EXPERIMENTS / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return call


def seed_rows(*rows):
    return pd.DataFrame(rows, columns=["name", "method", "seed", "value", "diverged"]).assign(metric="m")


def test_a_table_gives_worked_numbers_and_names_diverged_seeds():
    rows = [("a", "ft", seed, value, False) for seed, value in enumerate([1.0, 2.0, 3.0])]
    rows += [("b", "ft", 0, 5.0, False), ("b", "ft", 1, 7.0, False), ("b", "ft", 2, None, True)]
    table = grid_table("", seed_rows(*rows), ["m"])
    # Student's t is 4.303 with two degrees of freedom, and 12.706 with one.
    assert table.rows == [["ft", "2.000 ± 2.484", "6.000 ± 12.706 (1 diverged)"]]
    assert table.header == ["Method", "a: m", "b: m"]


def test_a_method_on_another_preset_gets_its_own_row():
    rows = [("a", "dqn", 1.0), ("a", "cde", 2.0), ("a", "random (reference)", 0.0)]
    rows += [("b", "dqn", 3.0), ("b", "random (reference)", 0.5)]
    table = grid_table("", seed_rows(*((*row[:2], 0, row[2], False) for row in rows)), ["m"])
    expected = {"dqn": "1.000", "cde": "2.000", "dqn on b": "3.000", "random (reference)": "0.000"}
    assert list(map(tuple, table.rows)) == list(expected.items())


def test_a_reference_that_one_preset_lacks_costs_the_others_nothing():
    rows = [("a", "dqn", 1.0), ("b", "dqn", 3.0), ("b", "best-constant (reference)", 0.5)]
    table = grid_table("", seed_rows(*((*row[:2], 0, row[2], False) for row in rows)), ["m"])
    assert table.rows == [["dqn", "1.000", "3.000"], ["best-constant (reference)", "n/a", "0.500"]]


def test_a_table_shows_its_runs_which_other_scripts_reuse(script, tmp_path):
    only = "--presets=minigrid-contraction", "--methods=aacl", "--seeds=2"
    printed, part = script("aacl_table_13", *only), "minigrid-contraction,aacl"
    folder = tmp_path / "standard" / "minigrid-contraction" / "aacl"
    returns = [load_results(folder / f"seed-{seed}").metrics()["continual_return"][0] for seed in (0, 1)]
    seeds = pd.read_csv(tmp_path / "results" / f"aacl_table_13-{part}.csv").query(
        "metric == 'continual_return'"
    )
    assert seeds.value.tolist() == pytest.approx(returns, abs=1e-6)
    assert f"{sum(returns) / 2:.3f} ±" in printed
    latex = (tmp_path / "results" / f"aacl_table_13-{part}.tex").read_text()
    assert "smoke scale" in latex
    assert "masked in the loss" in latex

    before = files_of(folder)
    script("aacl_curves", *only)
    assert files_of(folder) == before
    curves = pd.read_csv(tmp_path / "results" / f"aacl_curves-{part}-minigrid-contraction.csv")
    assert curves.query("step == 4800").groupby("seed").value.mean().tolist() == pytest.approx(
        returns, abs=1e-5
    )
    assert next(tmp_path.glob("results/aacl_curves-*.pdf")).read_bytes().startswith(b"%PDF")

    record = json.loads((path := folder / "seed-1" / "run.json").read_text())
    record["dependencies"]["method"]["code"]["mine.py"] = "another digest"
    path.write_text(json.dumps(record))
    with pytest.raises(SystemExit, match="1"):
        script("aacl_table_13", *only)
    assert "pooled with --allow-changes, and differ in mine.py" in script(
        "aacl_table_13", *only, "--allow-changes"
    )
    seeds = [load_results(folder / f"seed-{seed}") for seed in (0, 1)]
    seeds[1].record["config"]["learner"]["discount"] = 0.5
    with pytest.raises(CrlError, match="different options"):
        module._joined(seeds)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("aacl_table_12", ["--methods=cde"], "has no run with cde"),
        ("aacl_table_12", ["--set", "method.replay_steps=5"], "has the option method.replay_steps"),
        ("aacl_runtimes", ["--set", "method.omega=1"], "has the option method.omega"),
        ("aacl_figure_13", ["--set", "Method.EWC-lambda=7"], "varies method.ewc_lambda itself"),
        ("aacl_table_16", ["--scale=paper"], "clear on minigrid-expansion: this run needs"),
    ],
)
def test_what_cannot_end_in_a_table_is_refused_at_once(
    script, capsys, monkeypatch, tmp_path, name, flags, message
):
    monkeypatch.setattr(resources, "host_memory", lambda: 1e9)
    with pytest.raises(SystemExit, match="1"):
        script(name, *flags)
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_options_reach_the_methods_that_have_them_and_equal_variants_train_once(monkeypatch, tmp_path):
    points = []

    def fail(plan, **_):
        points.append(plan.runs[0].point)
        raise CrlError("not trained")

    monkeypatch.setattr(module, "sweep", fail)
    options = {"learner.mask_in_loss": "false", "method.ewc_lambda": "3"}
    with pytest.raises(CrlError, match="not trained"):
        Study("study", "", "smoke", 1, tmp_path, options=options).train(
            ["minigrid-expansion"], ["ft", "aacl", ("ft", {"learner.mask_in_loss": False})]
        )
    found = [(point.option("learner.mask_in_loss"), point.method.get("ewc_lambda")) for point in points]
    assert found == [(False, None), (False, 3)]
    with pytest.raises(CrlError, match="not trained"):
        Study("study", "", "smoke", 1, tmp_path, options={"learner.fisher": "taken"}).train(
            ["flatland-custom"], ["dqn", "dqn-ewc"]
        )
    assert [point.option("learner.fisher") for point in points[2:]] == ["softmax", "taken"]


@pytest.mark.parametrize(
    "path", [path for path in SCRIPTS + SEQUENCE_SCRIPTS if "runtimes" not in path.name], ids=lambda p: p.stem
)
def test_each_scripts_first_runs_are_valid_at_the_papers_scale(path, monkeypatch, tmp_path):
    class Planned(Exception):
        pass

    def stop(plan, **_):
        raise Planned(plan.runs[-1].config.scale, plan.runs[-1].seed)

    monkeypatch.setattr(module, "sweep", stop)
    monkeypatch.setattr(module, "_refuse_too_large", lambda plan: None)
    with pytest.raises(Planned) as planned:
        runpy.run_path(str(path))["main"](Study(path.stem, "", "paper", 10, tmp_path))
    assert planned.value.args == ("paper", 9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "file"),
    [
        ("aacl_figure_13", ["--presets=minigrid-expansion"], "aacl_figure_13-minigrid-expansion.svg"),
        ("aacl_figure_14", [], "aacl_figure_14-seed-0.svg"),
        (
            "aacl_runtimes",
            ["--presets=minigrid-contraction", "--methods=ft"],
            "aacl_runtimes-minigrid-contraction,ft.svg",
        ),
        ("cde_figure_7", ["--methods=dqn"], "cde_figure_7-dqn.svg"),
        ("cde_figure_8", [], "cde_figure_8-seed-0.svg"),
    ],
)
def test_each_kind_of_figure_is_drawn(script, tmp_path, name, flags, file):
    script(name, "--seeds=1", *flags)
    lines = re.findall("<!-- (.*?) -->", (tmp_path / "results" / file).read_text())  # A title may wrap.
    assert "smoke scale" in " ".join(lines)


@pytest.mark.slow
def test_the_calibration_of_ewc_on_flatland_has_a_row_for_each_strength_and_later_task(script, tmp_path):
    script("flatland_lambda", "--stage-steps=200", "--episodes=1", "--lambdas", "1", "10")
    table = pd.read_csv(tmp_path / "softmax-1000.csv")
    assert table[["after", "λ"]].to_numpy().tolist() == [
        [x, y] for x in ("Malfunction", "Deadlock") for y in (1, 10)
    ]
    assert table.Pathfinding.between(0, 1).all()


@pytest.mark.slow
def test_the_table_of_shifted_cartpole_has_the_mean_of_the_runs_training_returns(script, tmp_path):
    printed = script("cartpole_shift", "--seeds=2", "--methods=ft")
    summaries = sorted(tmp_path.glob("standard/**/summary.json"))
    first, second = (json.loads(path.read_text())["metrics"]["training_return"][0] for path in summaries)
    # The standard error of two values is half of their distance.
    assert f"{(first + second) / 2:.1f} ± {abs(first - second) / 2:.1f}" in printed
    assert (tmp_path / "results" / "cartpole_shift-ft.png").exists()


def test_a_search_changes_one_option_of_its_best_trial_at_a_time_on_validation_seeds(monkeypatch, tmp_path):
    def train(study, presets, variants):
        ((_, options),) = variants
        value = {1: 5.0, 2: 9.0}.get(options.get("a"), 4.0) + options.get("b", 0) + options["fixed"]
        seeds = [study.first_seed, study.first_seed + 1]
        healthy = np.array([True, options.get("a") != 2])
        return [SimpleNamespace(record={"name": presets[0]}, seeds=seeds, healthy=healthy, value=value)]

    monkeypatch.setattr(Study, "train", train)
    study = Study("search", "", "smoke", 2, tmp_path)
    searches = {"mine": Search("ft", {"a": [1, 2], "b": [-1, 0.5]}, {"fixed": 10})}
    assert tune(study, ["room"], searches, lambda run: run.value) == {"mine": {"a": 1, "b": 0.5}}
    trials = pd.read_csv(tmp_path / "results" / "search-tuning.csv")
    assert set(trials.seed) == {1000, 1001}
    assert best_options(trials) == {"mine": {"a": 1, "b": 0.5}}
    assert [row[1:] for row in trial_table("", trials).rows] == [
        ["None", "14.000", ""],
        ["a=1", "15.000", ""],
        ["a=2", "diverged", ""],
        ["a=1, b=-1", "14.000", ""],
        ["a=1, b=0.5", "15.500", "yes"],
    ]
    with pytest.raises(CrlError, match="same number of trials, but mine has 5 and theirs has 2"):
        tune(study, ["room"], searches | {"theirs": Search("ewc", {"a": [1]})}, lambda run: run.value)
