"""CDE with a router in every order of the skills, beside its own specialists, PackNet and DQN.

It takes three and a half hours of one core. docs/guides/cde-routed.md has our results.
"""

from itertools import permutations

import numpy as np
import pandas as pd

from cde_trial import TUNING, searches
from crl_lab import Study, load_run
from crl_lab.report.tables import Table
from crl_lab.storage.results import Results
from crl_lab.studies.trials import Column, cell, run_trial, tuned, values_of

# The first order is flatland-custom, whose runs cde_trial.py shares.
ORDERS = ["flatland-custom", *(f"flatland-{''.join(order)}" for order in list(permutations("pmd"))[1:])]
SKILLS = ["Pathfinding", "Malfunction", "Deadlock"]


def by_skill(run: Results) -> dict[str, np.ndarray]:
    """Return each skill's final completion, and for the router also its distance from the specialist's."""
    names = [task["name"] for task in run.tasks[: run.listed]]
    final = dict(zip(names, run.matrix[:, -1].T, strict=False))
    if run.record["method"] != "cde-routed":
        return final
    alone = dict(zip(names, specialists(run).T, strict=True))
    return final | {f"{name} less its specialist": final[name] - alone[name] for name in names}


def specialists(run: Results) -> np.ndarray:
    """Return, by seed and task, what the task's own anchor completes alone on the evaluation episodes."""
    compiled, found = load_run(run.path).experiment, []
    for restored in map(load_run, run.paths):
        experiment, state = compiled.with_runs([restored.config]), restored.state
        for task in range(run.listed):
            alone = state.method._replace(known=state.method.known & (np.arange(run.listed) == task))
            episodes = restored.config.evaluation.episodes
            (played,) = experiment.evaluate(state.replace(method=alone), restored.step, episodes, [task])
            found.append(played["completion"][0])
    return np.reshape(found, (-1, run.listed))


def orders_table(title: str, seeds: pd.DataFrame, metrics: dict[str, str]) -> Table:
    """Return a table with a row for each method and order that has these `metrics`, by heading."""
    pairs = seeds[["method", "name"]].drop_duplicates().itertuples(index=False)
    rows = [
        [method, preset, *(cell(values_of(seeds, method, Column(preset, x))) for x in metrics.values())]
        for method, preset in pairs
    ]
    return Table(title, ["Method", "Order", *metrics], [row for row in rows if all(row)])


COMPLETIONS = {skill: skill for skill in SKILLS} | {"Corridor": "completion"}
DISTANCES = {skill: f"{skill} less its specialist" for skill in SKILLS}


def main(study: Study) -> None:
    variants = tuned(searches("corridor"), TUNING)
    rivals = {name: variants[name] for name in ("dqn", "packnet")}
    rows = run_trial(study, ORDERS, {"cde-routed": variants["cde-routed"]}, by_skill)
    rows += run_trial(study, [ORDERS[0], ORDERS[-1]], rivals, by_skill)
    study.require(rows)
    study.save_table(orders_table(study.title, pd.DataFrame(rows), COMPLETIONS), rows)
    study.save_table(orders_table(study.title, pd.DataFrame(rows), DISTANCES), part="specialists")


if __name__ == "__main__":
    Study.run(main, seeds=10)
