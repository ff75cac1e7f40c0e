"""Choose the methods' options on shifted CartPole or MinAtar, as in docs/papers/tuning.md.

A trial takes two to five minutes of one core. Run it again to resume.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import crl_lab
from crl_lab.config.presets import PRESETS
from crl_lab.studies.study import assignments
from crl_lab.sweeps.plan import safe_folder

SEED = 1000


class Search(NamedTuple):
    """The `settings` that shorten a preset, the `metric` that judges a trial, and each method's trials."""

    settings: dict[str, Any]
    metric: str
    trials: dict[str, list[dict[str, Any]]]


def each(option: str, *values: float) -> list[dict[str, Any]]:
    return [{f"method.{option}": value} for value in values]


SEARCHES = {
    "cartpole-shift": Search(
        {"tasks": PRESETS["cartpole-shift"].tasks[:4]},
        "training_return",
        {
            "ft": [{}, {"learner.layer_norm": True}],
            "ind": [{}],
            "l2-init": each("l2_lambda", 1e-5, 1e-4, 1e-3),
            "weight-clipping": each("kappa", 0.3, 0.5, 1.0, 2.0, 3.0),
            "redo": each("dormant_threshold", 0.025, 0.1, 0.5),
            "shrink-perturb": [
                *each("kept", 0.1, 0.3, 0.6),
                *(one | {"method.interval": 100} for one in each("kept", 0.97, 0.99, 0.997)),
            ],
            "trac": [{}, {"learner.layer_norm": True}],
        },
    ),
    "minatar-cycle": Search(
        {"cycles": 1, "steps_per_task": 400_000, "evaluation": {"interval": 400_000}},
        "normalised_sampled_return",
        {
            "ewc": each("ewc_lambda", 1, 10, 100),
            "clear": each("policy_cloning_cost", 0.01, 0.1, 1),
            "packnet": each("prune_share", 0.5, 0.75),
        },
    ),
}


def trial(preset: str, method: str, options: dict[str, Any], out: Path) -> float:
    """Train the shortened preset, or resume it, and return the search's metric."""
    search, folder = SEARCHES[preset], out / safe_folder(",".join([method, *assignments(options)]))
    settings = {"preset": preset, **search.settings}
    results = crl_lab.train(settings, folder, method=method, overrides=options, first_seed=SEED)
    return round(float(results.metrics()[search.metric][0]), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=SEARCHES)
    parser.add_argument("--methods", nargs="+", help="only these")
    parser.add_argument("--out", type=Path, default=Path("runs/sequence-calibration"))
    given = parser.parse_args()
    search, out = SEARCHES[given.preset], given.out / given.preset
    if unknown := set(given.methods or []) - search.trials.keys():
        parser.error(f"this search has no {', '.join(unknown)}. Choose from {', '.join(search.trials)}")
    rows = [
        (method, " ".join(assignments(options)), SEED, trial(given.preset, method, options, out))
        for method in given.methods or search.trials
        for options in search.trials[method]
    ]
    table = pd.DataFrame(rows, columns=["method", "options", "seed", search.metric])
    table.to_csv(given.out / f"{given.preset}-calibration.csv", index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
