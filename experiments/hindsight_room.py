"""Hindsight action sets in the 8×8 room, with ablations and baselines.

It takes an hour of one core. docs/guides/hindsight.md has our results.
"""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from crl_lab import Study
from crl_lab.config.presets import PRESETS
from crl_lab.storage.results import Results
from crl_lab.studies.study import Variant
from crl_lab.studies.trials import Column, means_table, run_trial

PRESET = "minigrid-complete"
TRAINED = [set(task["actions"]) for task in PRESETS[PRESET].tasks]
_SEEN = sorted(set().union(*TRAINED))
_TURNS = {"turn-left", "turn-right"}
# The goal can be reached from everywhere with any turn and any move, and not without both.
UNPLAYED = [
    actions
    for size in range(2, len(_SEEN) + 1)
    for actions in map(set, combinations(_SEEN, size))
    if actions & _TURNS and actions - _TURNS and actions not in TRAINED
]
ROOM = {
    "env.size": 8,
    "evaluation.interval": 320_000,
    "evaluation.episodes": 100,
    "evaluation.tasks": [{"name": ", ".join(sorted(x)), "actions": sorted(x)} for x in UNPLAYED],
}
_PLAYED_SETS = {"method.hindsight_share": 0}
PLAIN_DQN = _PLAYED_SETS | {"method.sees_set": False, "method.action_gap": 0}
_CHANGES: dict[str, dict[str, Any]] = {
    "hindsight": {},
    "hindsight with no drawn sets": _PLAYED_SETS,
    "hindsight that is not told the set": {"method.sees_set": False},
    "hindsight with no advantage learning": {"method.action_gap": 0},
    "hindsight with no reservoir": {"method.reservoir_share": 0},
    "hindsight with one-step targets": {"learner.n_step": 1},
    "DQN with the same replay": PLAIN_DQN,
}
VARIANTS: dict[str, Variant] = {
    **{name: ("hindsight", ROOM | changes) for name, changes in _CHANGES.items()},
    **{method: (method, ROOM) for method in ("ft", "aacl", "online-ewc", "clear")},
}
COLUMNS = {
    "Trained sets": Column(PRESET, "continual_return"),
    "All other sets": Column(PRESET, "unplayed_sets"),
    "Those with no trained set inside": Column(PRESET, "new_combinations"),
}


def on_unplayed_sets(run: Results) -> dict[str, np.ndarray]:
    """Return each seed's mean final return on all the other sets, and on those that hold no trained one."""
    returns = run.returns[:, -1, run.listed :]
    is_new = [not any(trained <= actions for trained in TRAINED) for actions in UNPLAYED]
    return {"unplayed_sets": returns.mean(1), "new_combinations": returns[:, is_new].mean(1)}


def main(study: Study) -> None:
    rows = run_trial(study, [PRESET], VARIANTS, on_unplayed_sets)
    study.save_table(means_table(study.title, pd.DataFrame(rows), COLUMNS), rows)


if __name__ == "__main__":
    Study.run(main, seeds=10)
