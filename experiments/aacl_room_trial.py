"""AACL and its baselines in the 8×8 room, with equal tuning and paired seeds.

On one core, the trial takes about eight hours and --tune four. docs/papers/protocol.md has the rules.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from aacl_levels import PRESETS, ROOM, SETTINGS
from crl_lab import CrlError, Search, Study, tune
from crl_lab.storage.results import Results
from crl_lab.studies.trials import Column, means_table, run_trial, tuned

RESULTS = Path(__file__).parent / "results"
TUNING = RESULTS / "aacl_room_trial-tuning.csv"
AS_PUBLISHED = " at the paper's levels"
_ENTROPY = {"learner.entropy_cost": [0.003, 0.03]}
OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "ind": _ENTROPY,
    "ft": _ENTROPY,
    "ewc": {"method.ewc_lambda": [1, 100]},
    "online-ewc": {"method.ewc_lambda": [1, 100]},
    "mask": _ENTROPY,
    "clear": {"method.policy_cloning_cost": [0.01, 1]},
    "aacl": {"method.ssl_softmax": ["current"], "method.ewc_lambda": [2e5]},
    "all": _ENTROPY,
}


def columns(preset: str) -> dict[str, Column]:
    """Return the paper's three metrics, and the return on the last task after training on the first."""
    return {
        "Return": Column(preset, "continual_return"),
        "Forgetting": Column(preset, "forgetting", -1),
        "Transfer": Column(preset, "forward_transfer"),
        "Last task after the first": Column(preset, "after 0 on 2"),
    }


def criterion(run: Results) -> Any:
    """Return the mean return on all tasks over the ends of all tasks, so that transfer counts too."""
    return run.matrix[:, 1:].mean((1, 2))


def nearest_setting() -> str:
    """Name the setting of aacl_levels.py at which IND's and FT's returns are nearest to the paper's."""
    if not (levels := RESULTS / "aacl_levels.csv").exists():
        raise CrlError(f"{levels} is missing. Run aacl_levels.py, and copy its CSV file there.")
    ours = pd.read_csv(levels)
    ours[["method", "setting"]] = ours.method.str.split(", ", n=1, expand=True)
    means = ours.query("method != 'all'").pivot_table("continual_return", ["name", "method"], "setting")
    papers = pd.read_csv(RESULTS / "papers.csv").query("metric == 'continual_return'")
    errors = means.sub(papers.set_index(["name", "method"])["mean"].reindex(means.index), axis=0)
    return str((errors**2).sum().idxmin())


def searches() -> dict[str, Search]:
    """Return each method's search with our defaults, and then as near to the paper's levels as we came."""
    rates = {"learner.learning_rate": [5e-4, 2e-3]}
    return {
        method + suffix: Search(method, rates | own, ROOM | setting)
        for suffix, setting in (("", {}), (AS_PUBLISHED, SETTINGS[nearest_setting()]))
        for method, own in OWN_OPTIONS.items()
    }


def search(study: Study) -> None:
    tune(study, PRESETS, searches(), criterion, seeds=2)


def save_by_direction(study: Study, rows: list[dict[str, Any]]) -> None:
    """Save a trial's rows, and a table for each preset."""
    study.require(rows)
    study.save_records(rows)
    for preset, seeds in pd.DataFrame(rows).groupby("name", sort=False):
        title, shown = f"{study.title}: {preset}", columns(str(preset))
        study.save_table(means_table(title, seeds, shown), part=str(preset))


def main(study: Study) -> None:
    save_by_direction(study, run_trial(study, PRESETS, tuned(searches(), TUNING)))


if __name__ == "__main__":
    Study.run(main, seeds=20, tuning=search)
