"""Choose each method's strength, as in docs/papers/tuning.md. Run it again to resume."""

import argparse
from pathlib import Path

import pandas as pd

import crl_lab

PRESET, FIRST_SEED = "minigrid-complete", 1000
# Four values of one option for each method. Mask has nothing to set.
GRIDS: dict[str, tuple[str, list[float]]] = {
    "aacl": ("ewc_lambda", [2e3, 2e4, 2e5, 2e6]),
    "ewc": ("ewc_lambda", [0.1, 1, 10, 100]),
    "online-ewc": ("ewc_lambda", [0.01, 0.1, 1, 10]),
    "pc": ("ewc_lambda", [10, 100, 1000, 10_000]),
    "clear": ("policy_cloning_cost", [0.001, 0.01, 0.1, 1]),
    "tdgr": ("cloning_cost", [0.01, 0.1, 1, 10]),
    "upgd": ("noise", [0.001, 0.01, 0.1, 1]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=GRIDS, default=list(GRIDS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/aacl-calibration"))
    arguments = parser.parse_args()

    rows = []
    for method in arguments.methods:
        option, values = GRIDS[method]
        for value in values:
            results = crl_lab.train(
                PRESET,
                arguments.out / f"{method}-{value:g}",
                method=method,
                seeds=arguments.seeds,
                first_seed=FIRST_SEED,
                overrides={f"method.{option}": value, "evaluation.interval": 320_000},
            )
            returns = enumerate(results.metrics()["continual_return"], FIRST_SEED)
            rows += [(method, option, value, seed, round(found, 4)) for seed, found in returns]
    table = pd.DataFrame(rows, columns=["method", "option", "value", "seed", "continual_return"])
    table.to_csv(arguments.out / "calibration.csv", index=False)
    print(table.groupby(["method", "option", "value"], sort=False)["continual_return"].mean().to_string())


if __name__ == "__main__":
    main()
