"""What `crl eval` says of a restored run."""

from typing import Any

import numpy as np

from crl_lab.provenance import describe_config
from crl_lab.report.comparison import method_label
from crl_lab.report.statistics import INTERVAL, format_estimate
from crl_lab.report.tables import Table
from crl_lab.restore import RestoredRun
from crl_lab.results import json_numbers


def describe_evaluation(run: RestoredRun, episodes: int | None) -> dict[str, Any]:
    """Evaluate `run`. Each list of numbers has one value per seed."""
    config, results = run.config, run.evaluate(episodes)
    mean_return = np.mean([metrics["return"] for metrics in results], axis=0)
    return {
        **describe_config(config),
        "step": run.step,
        "finished": run.finished,
        "episodes": episodes or config.evaluation.episodes,
        "diverged_seeds": np.array(config.seed_list)[np.isnan(mean_return)].tolist(),
        "mean_return": json_numbers(mean_return),
        "tasks": [
            {"name": task.name, **{name: json_numbers(values) for name, values in metrics.items()}}
            for task, metrics in zip(run.experiment.tasks, results, strict=True)
        ],
    }


def evaluation_table(evaluation: dict[str, Any]) -> Table:
    def cell(values: list[float | None]) -> str:
        return format_estimate(np.array([value for value in values if value is not None]))

    tasks, seeds = evaluation["tasks"], evaluation["seeds"]
    metrics = ["return", *(name for name in tasks[0] if name not in ("name", "return"))]
    rows = [
        [f"{index}: {task['name']}", *(cell(task[name]) for name in metrics)]
        for index, task in enumerate(tasks)
    ]
    rows.append(["Mean over tasks", cell(evaluation["mean_return"]), *[""] * (len(metrics) - 1)])
    notes = [f"{evaluation['episodes']} greedy episodes per seed and task."]
    notes += [f"Values are {INTERVAL}; there are {len(seeds)} seeds."] * (len(seeds) > 1)
    if diverged := evaluation["diverged_seeds"]:
        notes.append(f"Seed {', '.join(map(str, diverged))} diverged; the values cover only the other seeds.")
    notes += filter(None, [evaluation["caveat"]])
    stage = "" if evaluation["finished"] else " (before the end of training)"
    title = method_label(evaluation) + " on {name}, {scale} scale, at step {step:,}".format(**evaluation)
    return Table(title + stage, ["Task", *map(str.capitalize, metrics)], rows, notes)
