"""Labels, normalised scores, area transfer, figures for print, and DataFrames."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from crl_lab import CrlError, load_frames, load_results
from crl_lab.report import figures
from crl_lab.report.grouping import compare
from crl_lab.report.layout import Layout
from crl_lab.report.tables import game_table, metrics_table
from written_runs import WORKED, add_metric, add_references, write_run


def variant(folder, method="ft", factor=1, **changes):
    """A run whose learning rate is 0.001 by default, and which always changes its batch size."""
    changes = {"learner.batch_size": 64} | {key.replace("__", "."): x for key, x in changes.items()}
    config = {"learner": {"learning_rate": 0.001}, "method": {}}
    for key, value in changes.items():
        config[key.split(".")[0]][key.split(".")[1]] = value
    return write_run(folder, [factor * WORKED], method=method, changes=changes, config=config)


def edit_tasks(run, *changes, **record):
    content = json.loads((run / "run.json").read_text())
    tasks = [task | own for task, own in zip(content["tasks"], changes, strict=True)]
    (run / "run.json").write_text(json.dumps(content | {"tasks": tasks} | record))
    return run


def games(folder, factor=1, **record):
    """Three games, where random play earns 2. The first two have the references 6 and 42."""
    run = add_references(write_run(folder, [factor * WORKED], **record), random=2)
    references = [{"reference": {"value": x, "source": "stated"}} for x in (6, 42)] + [{}]
    return edit_tasks(run, *({"env": {"id": str(i)}} | x for i, x in enumerate(references)), normalised=True)


@pytest.fixture
def grid(tmp_path):
    variant(tmp_path / "runs/a")
    variant(tmp_path / "runs/b", factor=2, learner__learning_rate=0.01)
    variant(tmp_path / "runs/c", "ewc", factor=3, method__ewc_lambda=5)
    return tmp_path / "runs"


def test_labels_name_what_differs_and_a_note_names_the_rest(grid):
    (comparison,) = compare(grid)
    assert comparison.labels == [
        "ft (learning_rate=0.001)",
        "ft (learning_rate=0.01)",
        "ewc (learning_rate=0.001)",
    ]
    assert (
        "Wherever they apply, the runs have batch_size=64, ewc_lambda=5." in metrics_table(comparison).notes
    )


def test_runs_are_renamed_and_ordered_in_tables_figures_and_files(crl, grid, tmp_path):
    renames = "--rename", "ewc", "EWC", "--rename", "ft (learning_rate=0.01)", "Fast $FT$"
    assert crl("report", grid, *renames, "--order", "EWC", "Fast $FT$")[0] == 0
    expected = ["EWC (learning_rate=0.001)", "Fast $FT$", "ft (learning_rate=0.001)"]
    rows = pd.read_csv("report/metrics.csv").query("metric == 'continual_return'")
    assert (rows.label.tolist(), rows["mean"].tolist()) == (expected, [54, 36, 18])
    assert rows.method.iloc[0] == "ewc (batch_size=64, ewc_lambda=5)"
    figure = (tmp_path / "report/curves-1.svg").read_text()
    assert sorted(expected, key=figure.index) == expected
    assert "unknown label 'ewcc'. Did you mean 'ewc'?" in crl("report", grid, "--order", "ewcc")[2]


def test_games_are_normalised_before_any_mean_and_their_raw_returns_stay_in_view(tmp_path):
    games(tmp_path / "a"), games(tmp_path / "b", 2, method="ewc")
    (comparison,) = compare(tmp_path)
    # The third game's reference is the other run's 80. So the final scores are 2/4, 8/40 and 38/78.
    found = comparison.runs[0].metrics()
    assert found["normalised_return"] == pytest.approx([(2 / 4 + 8 / 40 + 38 / 78) / 3])
    assert found["forgetting"] == pytest.approx([(2 / 4 + 4 / 4 + 10 / 40) / 3])
    assert found["peak_forgetting"] == pytest.approx([(6 / 4 + 10 / 40) / 2])
    table = metrics_table(comparison)
    assert table.header[2:] == ["Normalised return", "Forgetting", "Forward transfer"]
    assert "80 on room (the best evaluation in these runs)" in " ".join(table.notes)
    assert [row[1:] for row in game_table(comparison).rows] == [
        ["4.000", "10.000", "40.000"],
        ["8.000", "20.000", "80.000"],
        ["2.000"] * 3,
        ["6.000", "42.000", "80.000"],
    ]


def test_each_game_has_its_own_axis_and_tasks_of_one_game_share_theirs(tmp_path):
    different, alike = games(tmp_path / "a"), write_run(tmp_path / "b", [WORKED])
    tops = [
        [panel.get_ylim()[1] for panel in figures.curves(*compare(run)).axes] for run in (different, alike)
    ]
    np.testing.assert_allclose(tops, [[10.5, 21, 42], [42] * 3])


def test_a_column_figure_has_its_width_and_readable_type_within_it(grid):
    figure = figures.curves(*compare(grid), Layout.of("Column"))
    figures.render(figure, "png")
    texts = [text for text in figure.findobj(Text) if text.get_text()]
    assert (figure.get_figwidth(), min(text.get_fontsize() for text in texts)) == (3.25, 7)
    assert (
        figure.bbox.x0 <= (legend := figure.legends[0].get_window_extent()).x0 < legend.x1 <= figure.bbox.x1
    )


def test_a_figure_of_a_large_sweep_shows_the_best_runs_and_says_so(tmp_path):
    for number in range(14):
        variant(tmp_path / f"{number:02}", factor=number, learner__learning_rate=number)
    figure = figures.curves(*compare(tmp_path))
    assert figure.get_suptitle().endswith("the best 12 of 14")
    assert figure.legends[0].get_texts()[0].get_text() == "ft (learning_rate=2)"


def test_area_transfer_is_measured_against_single_task_runs(crl, tmp_path):
    sizes = [{"env": {"size": size}, "reference": {"value": 50, "source": "known"}} for size in (4, 5, 6)]
    edit_tasks(write_run(tmp_path / "runs/a", [WORKED]), *sizes)
    assert "is not a folder" in crl("report", "runs", "--single-task", "alone")[2]
    for task, size in enumerate(sizes):
        alone = write_run(tmp_path / f"alone/{task}", [[[0], [8]], [[0], [12]]], (0, 100), identities=(0,))
        edit_tasks(alone, size)
        if task == 1:
            assert "Train one with --set only_task=2" in crl("report", "runs", "--single-task", "alone")[2]
    # The areas in the sequence are 5, 12.5 and 26, and alone they are all 5.
    expected = (0 + 7.5 / 45 + 21 / 45) / 3
    assert f"{expected:.3f}" in crl("report", "runs", "--single-task", "alone")[1]
    metrics = load_frames("runs", single_task="alone").metrics.set_index("metric")
    assert metrics.value["area_transfer"] == pytest.approx(expected)


def test_frames_are_tidy_and_have_a_column_for_each_varied_option(grid):
    rows = "".join(f"0,{step},0,episode_return,{step / 10}\n" for step in (50, 100, 200, 300))
    (grid / "a/training.csv").write_text("seed,step,train_task,metric,value\n" + rows)
    frames = load_frames(grid, labels={"ewc": "EWC"})
    identity = ["name", "scale", "label", "method", "learner", "learner.learning_rate"]
    last = ["seed", "metric", "value", "diverged"]
    assert list(frames.curves) == [*identity, "step", "train_task", "eval_task", "task", *last]
    assert list(frames.metrics) == identity + last
    fast = frames.matrices[frames.matrices["learner.learning_rate"] == 0.01]
    matrix = fast.pivot(index="train_task", columns="eval_task", values="value")
    assert (matrix.index.tolist(), matrix.to_numpy().tolist()) == ([-1, 0, 1, 2], (2 * WORKED).tolist())
    assert frames.metrics.query("metric == 'continual_return'").value.tolist() == [18, 36, 54]
    assert frames.training.train_task.tolist() == [0, 0, 1, 2]
    assert load_results(grid / "a").metrics()["training_return"] == pytest.approx([(7.5 + 20 + 30) / 3])
    with pytest.raises(CrlError, match="unknown label"):
        load_frames(grid, order=["clear"])


def test_area_transfer_takes_the_baseline_with_the_runs_options_or_says_how_it_differs(tmp_path, capsys):
    def run(folder, end, rate):
        config = {"learner": {"learning_rate": rate}}
        changes = {"learner.learning_rate": rate}
        folder = write_run(tmp_path / folder, [[[0], [end]]], (0, 100), (0,), config=config, changes=changes)
        return edit_tasks(folder, {"reference": {"value": 50, "source": "known"}})

    def transfer(*baselines):
        metrics = load_frames(own, single_task=baselines).metrics
        return metrics.query("metric == 'area_transfer'").value.item()

    own, alike, other = run("own", 40, 0.1), run("alike", 20, 0.1), run("other", 60, 0.5)
    assert transfer(other, alike) == pytest.approx((20 - 10) / (50 - 10))
    assert "learning_rate" not in capsys.readouterr().err
    assert transfer(other) == pytest.approx((20 - 30) / (50 - 30))
    assert "other, which has learner.learning_rate=0.5" in capsys.readouterr().err


def test_branches_of_one_run_are_not_labelled_by_their_source(tmp_path):
    def branch(method, source):
        origin = {"step": 100, "anew": [], "code_changes": [], "source": {"method": "ft", "changes": {}}}
        record = {"changes": {"branch.source": source}, "config": {"branch": {"source": source}}}
        write_run(tmp_path / f"{method}-{source}", [WORKED], method=method, branch=origin, **record)

    write_run(tmp_path / "first", [WORKED])
    branch("ewc", "first")
    branch("l2", "first")
    assert sorted(compare(tmp_path)[0].labels) == ["ewc", "ft", "l2"]
    branch("l2", "second")
    assert "l2 (branch.source=second)" in compare(tmp_path)[0].labels


def test_on_a_railway_the_continual_metrics_are_completions_and_standing_still_comes_last(tmp_path):
    def write(name, returns, completions, measure="completion"):
        facts = {"method": name, "measure": measure, "headline": {"task": 2, "metrics": ["completion"]}}
        return add_metric(write_run(tmp_path / name, returns[None], **facts), "completion", completions)

    moving, standing = write("moving", WORKED - 100, WORKED / 40), write("standing", WORKED, 0 * WORKED)
    found = {name: x[0] for name, x in load_results(moving).metrics().items()}
    # Of 40, the tasks lose 2, 4 and 10, and gain 4, 6 and 4. Their peaks are 6 and 10 above their ends.
    expected = {"continual_completion": 18 / 40, "forgetting": 16 / 120, "forward_transfer": 14 / 120}
    expected |= {"peak_forgetting": 16 / 80, "continual_return": -82, "completion": 1}
    assert found == pytest.approx(expected)
    new, old = compare([moving, standing, write("older", WORKED, WORKED / 40, "return")])
    table = metrics_table(new)
    assert table.header[2:] == ["Completion", "Continual completion", "Forgetting", "Forward transfer"]
    assert [row[3] for row in table.rows] == ["0.450", "0.000"]
    assert "Continual return" in metrics_table(old).header
