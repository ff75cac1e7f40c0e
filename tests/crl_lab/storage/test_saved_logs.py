"""CSV logs that were saved again give the same results, and those whose numbers changed are named."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from crl_lab import CrlError, load_results, load_sweep, sweep, sweep_status, train
from crl_lab.report.grouping import compare
from crl_lab.report.tables import metrics_table
from helpers import files_of
from locations import TESTS

FORMAT_1 = TESTS / "stored" / "format-1"
SWEEP = {"presets": "cartpole-physics", "methods": "toy", "scale": "smoke", "seeds": 1}


@pytest.fixture(scope="module")
def swept(toy, tmp_path_factory):
    """A sweep of one run, which has reference policies."""
    sweep(SWEEP, out := tmp_path_factory.mktemp("logs") / "sweep", progress=False)
    return out


@pytest.fixture
def plan(swept, tmp_path):
    return load_sweep(SWEEP, shutil.copytree(swept, tmp_path / "sweep"))


@pytest.fixture
def new(plan):
    return plan.runs[0].path


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FORMAT_1 / "impala", tmp_path / "old")


def as_a_spreadsheet(path):
    table = pd.read_csv(path).sort_values(["value", "metric"], ascending=False)
    table["value"] = [f"{value:.14E}".replace(".", ",") for value in table.value]
    table.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n", quoting=1)


def with_pandas(path):
    table = pd.read_csv(path)
    table[table.columns[::-1]].iloc[::-1].to_csv(path)


def change(path, rows):
    rows(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)


def edit_a_length(table):
    table.loc[table.index[table.metric == "length"][0], "value"] = "123.5"
    return table


def drop_an_evaluation(table):
    return table[table.step != table.step.unique()[1]]


def resume(run):
    return train(run / "config.yaml", run, progress=False)


@pytest.mark.parametrize("save", [as_a_spreadsheet, with_pandas])
@pytest.mark.parametrize("which", ["new", "old"])
def test_a_file_that_was_only_saved_again_gives_the_same_results(request, which, save):
    run = request.getfixturevalue(which)
    before = load_results(run)
    for path in run.glob("*.csv"):
        save(path)
    after = load_results(run)
    assert json.dumps(after.summary()) == json.dumps(before.summary())
    np.testing.assert_equal([after.values, after.references], [before.values, before.references])


@pytest.mark.parametrize("save", [as_a_spreadsheet, with_pandas])
def test_a_run_whose_logs_were_saved_again_resumes_to_the_same_bytes(new, save):
    before = {path.name: path.read_bytes() for path in [*new.glob("*.csv"), new / "summary.json"]}
    shutil.rmtree(new / "checkpoints" / str(load_results(new).boundaries[-1]))
    (new / "summary.json").unlink()
    for path in new.glob("*.csv"):
        save(path)
    resume(new)
    assert {name: (new / name).read_bytes() for name in before} == before


@pytest.mark.parametrize("rows", [edit_a_length, drop_an_evaluation, lambda t: t[t.metric != "length"]])
@pytest.mark.parametrize("which", ["new", "old"])
def test_changed_evaluations_are_named_even_where_no_metric_changes(request, which, rows):
    run = request.getfixturevalue(which)
    if which == "new":
        shutil.rmtree(run / "checkpoints")
    change(run / "evaluations.csv", rows)
    with pytest.raises(CrlError, match=r"evaluations\.csv has (other numbers|missing)"):
        load_results(run)


def test_without_checkpoints_format_1_is_checked_against_every_metric_of_its_summary(old):
    shutil.rmtree(old / "checkpoints")
    change(old / "evaluations.csv", lambda t: t.assign(value=t.value.where(t.step != "0", "0.5")))
    with pytest.raises(CrlError, match="disagree"):
        load_results(old)


@pytest.mark.parametrize("rows", [edit_a_length, lambda table: table[table.metric != "length"]])
def test_changed_references_are_named(new, rows):
    change(new / "references.csv", rows)
    with pytest.raises(CrlError, match=r"references\.csv has other numbers"):
        load_results(new)


def test_changed_references_of_format_1_are_named(new):
    summary = json.loads((new / "summary.json").read_text())
    del summary["log_digests"]
    (new / "summary.json").write_text(json.dumps(summary))
    assert load_results(new).references
    change(new / "references.csv", lambda table: table.assign(value="1"))
    with pytest.raises(CrlError, match=r"references\.csv has other numbers"):
        load_results(new)


@pytest.mark.parametrize("name", ["summary.json", "references.csv"])
def test_an_empty_summary_or_reference_file_is_made_again(plan, new, name):
    before = files_of(new)
    for again in (lambda: resume(new), lambda: sweep(plan, progress=False)):
        (new / name).write_bytes(b"")
        with pytest.raises(CrlError, match="Make it again with: crl train"):
            load_results(new)
        assert sweep_status(plan)[0].state == "stopped"
        again()
        assert files_of(new) == before


def test_a_new_summary_does_not_vouch_for_changed_evaluations(new):
    (new / "summary.json").write_bytes(b"")
    with (new / "evaluations.csv").open("a") as file:
        file.writelines(f"0,1,0,{task},return,999\n" for task in range(3))
    with pytest.raises(CrlError, match=r"evaluations\.csv has other numbers"):
        resume(new)


@pytest.mark.parametrize("name", ["evaluations.csv", "training.csv"])
def test_a_sweep_does_not_call_a_run_with_an_empty_log_finished(plan, new, name):
    (new / name).write_bytes(b"")
    (status,) = sweep_status(plan)
    assert (status.state, name in status.problem) == ("damaged", True)


@pytest.mark.slow
def test_a_seed_added_to_format_1_is_pooled_with_the_rest_only_when_told(old, tmp_path):
    added = train(old / "config.yaml", tmp_path / "added", seeds=1, first_seed=4, progress=False).path
    (apart,), (pooled,) = compare([old, added]), compare([old, added], allow_changes=True)
    assert [len(run.seeds) for run in (*apart.runs, *pooled.runs)] == [4, 1, 5]
    assert "not pooled" in " ".join(metrics_table(apart).notes)


def test_resuming_format_1_rewrites_both_its_record_and_its_configuration(old):
    shutil.rmtree(old / "checkpoints" / "1600")
    (old / "summary.json").unlink()
    as_a_spreadsheet(old / "evaluations.csv")
    record = resume(old).record
    assert (record["began_in_format"], "dependencies" in record) == (1, True)
    assert json.loads((old / "run.json").read_text())["format_version"] == 5
    assert yaml.safe_load((old / "config.yaml").read_text()) == {"format_version": 5, **record["config"]}
