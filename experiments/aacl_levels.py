"""Settings at which IND, FT and ALL might reach the AACL paper's levels, in the 8×8 room.

It takes 70 minutes of one core, on validation seeds. docs/papers/tuning.md has our results.
"""

from typing import Any

import pandas as pd

from crl_lab import Study
from crl_lab.studies.study import Variant
from crl_lab.studies.trials import Column, means_table, run_trial

PRESETS = ["minigrid-expansion", "minigrid-contraction"]
# Every task is also evaluated at its end.
ROOM = {"env.size": 8, "evaluation.interval": 3_000_000}
_UNMASKED = {"learner.mask_in_loss": False}
_DIVIDED = {"learner.observation_divisor": 10, "steps_per_task": 640_000}
SETTINGS: dict[str, dict[str, Any]] = {
    "our defaults": {},
    "divided": _DIVIDED,
    "unmasked": _UNMASKED,
    "unmasked and slower": _UNMASKED | {"learner.learning_rate": 4e-4},
    "unmasked and divided": _UNMASKED | _DIVIDED,
    "unmasked, divided and terminal": _UNMASKED | _DIVIDED | {"learner.bootstrap_timeouts": False},
}
COLUMNS = {preset.removeprefix("minigrid-").title(): Column(preset, "continual_return") for preset in PRESETS}


def main(study: Study) -> None:
    study = study.for_validation(study.seeds)

    def variants(*methods: str) -> dict[str, Variant]:
        return {f"{x}, {name}": (x, ROOM | options) for name, options in SETTINGS.items() for x in methods}

    # ALL has every action on every task, so the mask does not matter to it.
    upper = {name: x for name, x in variants("all").items() if "unmasked" not in name}
    rows = run_trial(study, PRESETS, variants("ind", "ft") | upper)
    study.save_table(means_table(study.title, pd.DataFrame(rows), COLUMNS), rows)


if __name__ == "__main__":
    Study.run(main, seeds=4)
