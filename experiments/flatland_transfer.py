"""Do a run's policies score the same on their training pools, on unseen scenarios and in flatland-rl?"""

import argparse

import numpy as np
import pandas as pd

import crl_lab
from crl_jax.task import ActiveTask
from crl_lab.training.evaluation_tasks import reference_tasks
from crl_lab.training.hosting import hosting
from crl_lab.training.restore import RestoredRun


def completions(run: RestoredRun, task: ActiveTask, episodes: int, reference: bool = False) -> np.ndarray:
    """Of all the seeds' episodes, played by their own policies or by the shortest path."""
    if reference:
        task = reference_tasks(run.experiment.sequence.options[int(task.position)], task)["shortest-path"]
    with hosting():
        return run.experiment.play_episodes(None if reference else run.state, task, episodes)["completion"]


def estimate(values: np.ndarray) -> str:
    """The interval is over episodes: the policies are the same in every column."""
    error = np.sqrt(values.var(axis=1, ddof=1).mean() / values.size)
    return f"{values.mean():.3f} ± {1.96 * error:.3f}"


def memorisation(path: str, episodes: int) -> pd.DataFrame:
    """A small pool may happen to be easy, so each is also read against the shortest path."""
    rows: dict[str, dict[str, str]] = {}
    for position in range(len(crl_lab.load_run(path).config.tasks)):
        run = crl_lab.load_run(path, after_task=position)
        row = rows[run.experiment.tasks[position].name] = {}
        for pool, task in (
            ("training", run.experiment.stages[position][-1]),
            ("unseen", run.tasks[position]),
        ):
            own, rule = (completions(run, task, episodes, reference) for reference in (False, True))
            row |= {pool: estimate(own), f"{pool} less shortest path": estimate(own - rule)}
    return pd.DataFrame(rows).T


def back_ends(path: str, episodes: int) -> pd.DataFrame:
    columns = {}
    for backend in ("native", "host"):
        run = crl_lab.load_run(path, backend=backend)
        tasks = zip(run.experiment.tasks, run.tasks, strict=True)
        columns[backend] = {task.name: estimate(completions(run, active, episodes)) for task, active in tasks}
    return pd.DataFrame(columns)


def main() -> None:
    tables = {"memorisation": memorisation, "back-ends": back_ends}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("run", help="a finished run on the native back end")
    parser.add_argument("--episodes", type=int, default=256, help="per seed and cell")
    arguments = parser.parse_args()
    if arguments.episodes < 2:
        parser.error("--episodes should be at least 2, for an interval")
    print(
        "Completion ± its 95% interval",
        tables[arguments.table](arguments.run, arguments.episodes).to_string(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
