"""CDE's Table 2, with equal tuning and paired seeds.

On one core, the trial takes about ten hours and --tune six. docs/papers/protocol.md has the rules.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from crl_lab import Search, Study, tune
from crl_lab.config.curricula import SMALL_SPARSE
from crl_lab.storage.results import Results
from crl_lab.studies.trials import Column, leads_table, means_table, run_trial, tuned

PRESET = "flatland-custom"
TUNING = Path(__file__).parent / "results" / "cde_trial-tuning.csv"
_SHARED = {"learner.learning_rate": [1e-4, 1e-3], "learner.discount": [0.9, 0.99]}
_TARGET = {"learner.target_rate": [0.005, 0.08]}
_STRENGTH = {"method.ewc_lambda": [100, 10_000]}
# Each method, the option that only its own search has, and what makes it another row.
_METHODS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "dqn": ("dqn", _TARGET, {}),
    "dqn-ewc": ("dqn-ewc", _STRENGTH, {}),
    "dqn-pau": ("dqn-pau", _TARGET, {}),
    "packnet": ("packnet", {"method.prune_share": [0.25, 0.75]}, {}),
    "cde": ("cde", _STRENGTH, {}),
    "cde (children=each)": ("cde", _STRENGTH, {"method.children": "each"}),
    "cde-routed": ("cde-routed", {"learner.keep_replay": [True], "method.stored_observations": [1024]}, {}),
}
COLUMNS = {
    "Corridor": Column(PRESET, "completion"),
    **{
        name: Column(PRESET, f"after 2 on {i}")
        for i, name in enumerate(["Pathfinding", "Malfunction", "Deadlock"])
    },
    "Forgetting": Column(PRESET, "forgetting", -1),
}


def searches(test_map: Any) -> dict[str, Search]:
    """Return the searches, whose runs are evaluated after each task on the skills and on `test_map`."""
    evaluation = {"interval": 320_000, "episodes": 64, "tasks": [{"env": {"map": test_map}}]}
    shared = {f"evaluation.{key}": value for key, value in evaluation.items()}
    return {
        name: Search(method, _SHARED | own, shared | fixed) for name, (method, own, fixed) in _METHODS.items()
    }


def criterion(run: Results) -> Any:
    """Weigh the completion on a map that was never trained on as much as that on the three skills."""
    metrics = run.metrics()
    return (metrics["completion"] + metrics["continual_completion"]) / 2


def search(study: Study) -> None:
    tune(study, [PRESET], searches(SMALL_SPARSE), criterion, seeds=2)


def main(study: Study) -> None:
    rows = run_trial(study, [PRESET], tuned(searches("corridor"), TUNING))
    study.save_table(means_table(study.title, pd.DataFrame(rows), COLUMNS), rows)
    study.save_table(leads_table(study.title, pd.DataFrame(rows), "cde", COLUMNS), part="leads")


if __name__ == "__main__":
    Study.run(main, seeds=20, tuning=search)
