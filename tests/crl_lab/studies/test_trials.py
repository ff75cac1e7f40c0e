"""Paired leads, verdicts, and the scripts of the trials."""

import runpy
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from crl_envs.minigrid.room import ACTIONS, Pose, RoomParams, move
from crl_lab import Study, load_results, load_sweep
from crl_lab.studies.trials import Column, lead, leads_table, means_table, run_trial, verdict
from locations import ROOT
from written_runs import WORKED, add_references, write_run


def seeds_of(**methods):
    rows = [(name, "room", seed, x) for name, values in methods.items() for seed, x in values.items()]
    return pd.DataFrame(rows, columns=["method", "name", "seed", "m"])


def test_a_lead_pairs_the_seeds_that_both_methods_have_and_agrees_with_scipy():
    ours, theirs = {0: 1.0, 1: 5.0, 2: 9.5, 3: 100.0}, {2: 9.0, 0: 0.0, 1: 4.25}
    seeds, column = seeds_of(ours=ours, theirs=theirs), Column("room", "m")
    assert sorted(lead(seeds, "ours", "theirs", column)) == [0.5, 0.75, 1.0]
    assert sorted(lead(seeds, "ours", "theirs", column._replace(sign=-1))) == [-1.0, -0.75, -0.5]
    low, high = ttest_rel([1, 5, 9.5], [0, 4.25, 9]).confidence_interval()
    assert leads_table("", seeds, "ours", {"M": column}).rows == [
        ["theirs", f"0.750 ± {(high - low) / 2:.3f}"]
    ]


def test_a_table_counts_a_diverged_seed():
    table = means_table("", seeds_of(ours={0: 5.0, 1: 7.0, 2: np.nan}), {"M": Column("room", "m")})
    assert table.rows == [["ours", "3", "6.000 ± 12.706 (1 diverged)"]]


@pytest.mark.parametrize(
    ("mean", "claimed", "expected"),
    [
        (0.3, 9, "held"),
        (0.2, 0.5, "not shown"),
        (0.2, 1, "failed"),
        (-0.2, 0, "not shown"),
        (-0.3, 0, "failed"),
    ],
)
def test_a_verdict_follows_the_protocol(mean, claimed, expected):
    # The interval is the mean ± 0.248.
    assert verdict(mean + np.array([-0.1, 0, 0.1]), claimed) == expected


def test_a_trials_rows_have_each_seeds_matrix_and_the_references(monkeypatch, tmp_path):
    run = add_references(write_run(tmp_path / "run", np.array([WORKED, 2 * WORKED])), random=3.0)
    monkeypatch.setattr(Study, "train", lambda *_: [load_results(run)])
    study = Study("trial", "", "smoke", 2, tmp_path)
    rows = pd.DataFrame(run_trial(study, ["toy"], {"mine": "ft"}, lambda run: {"own": np.array([7, 8])}))
    assert rows.method.tolist() == ["mine"] * 2 + ["random (reference)"] * 2
    assert rows["after 2 on 1"].tolist() == [10, 20, 3, 3]
    assert rows[["continual_return", "after 0 on 2", "own"]][:2].to_numpy().tolist() == [
        [18, 8, 7],
        [36, 16, 8],
    ]


def test_the_unplayed_sets_are_those_with_which_every_start_reaches_the_goal():
    script = runpy.run_path(str(ROOT / "experiments/hindsight_room.py"))
    poses = Pose(*np.array(list(product(range(1, 7), range(1, 7), range(4)))).T)
    following = {}
    for name in set().union(*script["TRAINED"]):
        x, y, heading = map(np.asarray, move(poses, np.array(ACTIONS.index(name)), RoomParams(8)))
        following[name] = ((x - 1) * 6 + y - 1) * 4 + heading

    def solves(actions):
        arrives = (poses.x == 6) & (poses.y == 6)
        for _ in range(40):
            arrives = arrives | np.any([arrives[following[name]] for name in actions], 0)
        return arrives.all()

    every = [set(x) for size in range(1, 6) for x in combinations(following, size) if solves(x)]
    assert sorted(map(sorted, every)) == sorted(map(sorted, script["UNPLAYED"] + script["TRAINED"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("aacl_bigfish_trial", "compiled-bigfish-expansion"),
        ("hindsight_bigfish", "compiled-bigfish-complete"),
        ("cde_trial", "flatland-custom"),
    ],
)
def test_a_trial_gives_every_method_as_many_valid_values_to_try(name, preset, tmp_path):
    script = runpy.run_path(str(ROOT / f"experiments/{name}.py"))
    arguments = ["corridor"] * (name == "cde_trial")
    searches = script["SEARCHES"] if "SEARCHES" in script else script["searches"](*arguments)
    assert len({search.trials for search in searches.values()}) == 1
    for search in searches.values():
        settings = {"presets": preset, "methods": search.method, "set": search.fixed}
        default = load_sweep(settings, tmp_path).runs[0].point
        tried = {key: values[0] for key, values in search.values.items()}
        changed = load_sweep(settings | {"set": search.fixed | tried}, tmp_path).runs[0].point
        assert changed.differences(default).keys() == tried.keys()
