"""Choose the shared methods' strengths on each learner, as in docs/papers/tuning.md. Run it again to resume.

IMPALA's other strengths come from aacl_calibration.py.
"""

import argparse
from pathlib import Path

import pandas as pd

import crl_lab

FIRST_SEED, STEPS = 1000, 100_000
OPTIONS = {
    "ewc": "ewc_lambda",
    "online-ewc": "ewc_lambda",
    "mas": "mas_lambda",
    "clear": "policy_cloning_cost",
}
# The smallest of four values, each ten times the one before.
SMALLEST = {
    "dqn": {"ewc": 100, "clear": 0.1, "online-ewc": 10, "mas": 0.1},
    "ppo": {"ewc": 10, "clear": 0.01, "online-ewc": 10, "mas": 0.1},
    "a2c": {"ewc": 10, "clear": 0.01, "online-ewc": 1, "mas": 0.01},
    "impala": {"mas": 0.0001},
}


def calibrate(learner: str, method: str, seeds: int, out: Path) -> list[tuple[str, str, float, int, float]]:
    """Train every value side by side, and return a row for each run."""
    key = f"method.{OPTIONS[method]}"
    settings = {
        "presets": "minigrid-complete",
        "learners": learner,
        "methods": method,
        "seeds": seeds,
        "first_seed": FIRST_SEED,
        "set": {"steps_per_task": STEPS, "evaluation.interval": STEPS},
        "grid": {key: [float(f"{SMALLEST[learner][method]:f}e{power}") for power in range(4)]},
    }
    crl_lab.sweep(plan := crl_lab.load_sweep(settings, out))
    returns = (crl_lab.load_results(run.path).metrics()["continual_return"][0] for run in plan.runs)
    return [
        (learner, method, run.config.option(key), run.seed, round(found, 4))
        for run, found in zip(plan.runs, returns, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", nargs="+", choices=SMALLEST, default=list(SMALLEST))
    parser.add_argument("--methods", nargs="+", choices=OPTIONS, default=list(OPTIONS))
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/learner-calibration"))
    arguments, rows = parser.parse_args(), []
    for learner in arguments.learners:
        for method in (name for name in SMALLEST[learner] if name in arguments.methods):
            rows += calibrate(learner, method, arguments.seeds, arguments.out)
            table = pd.DataFrame(rows, columns=["learner", "method", "value", "seed", "continual_return"])
            table.insert(2, "option", table.method.map(OPTIONS))
            table.to_csv(arguments.out / "learner-calibration.csv", index=False)
    print(table.groupby(["learner", "method", "value"], sort=False)["continual_return"].mean().to_string())


if __name__ == "__main__":
    main()
