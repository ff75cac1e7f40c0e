"""What matters in flatland-plus: short runs that each undo one ingredient. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import crl_lab
from crl_lab.config.curricula import PLUS, PLUS_EVALUATED

VARIANTS: dict[str, dict[str, Any]] = {
    "everything": {},
    "plain-dqn": {"method": "dqn"},
    "no-skills": {"tasks": PLUS[-1:]},
    "one-kind-of-map": {"tasks.3.env.map": "sparse"},
    "tree": {"env.observation": "compact"},
    "asked-everywhere": {"env.choices_only": False},
    "asked-every-step": {"env.wait_steps": 1},
    "five-actions": {"env.route_actions": False},
    "five-actions-unmasked": {"env.route_actions": False, "env.action_mask": False},
    "papers-reward": {
        "env": {"progress_reward": True, "delay_penalty": 0, "overdue_penalty": 0, "deadlock_penalty": 0}
        | {"standing_penalty": 0}
    },
    "no-standing-penalty": {"env.standing_penalty": 0},
    "one-step-targets": {"learner.n_step": 1},
    "plain-network": {"learner": {"double": False, "dueling": False, "layer_norm": False}},
}
MAPS = [*PLUS_EVALUATED, {"env": {"map": "varied"}}]
# Only the end is of interest, so the run's own evaluations are tokens.
SHORT = {"steps_per_task": 600_000, "evaluation": {"episodes": 1, "interval": 10**9, "tasks": MAPS}}
COLUMNS = ["variant", "seed", "map", "completion"]


def completions(variant: str, seed: int, out: Path, episodes: int) -> pd.DataFrame:
    """On validation scenarios."""
    crl_lab.train("flatland-plus", out, first_seed=seed, overrides=SHORT | VARIANTS[variant])
    run = crl_lab.load_run(out)
    # The last task that trains is one of the maps, and the others follow it.
    positions = range(len(run.tasks) - len(MAPS), len(run.tasks))
    names = [task.name.replace(" 64×64", "") for task in run.experiment.tasks]  # In training it is "Sparse".
    rows = [
        (variant, seed, names[position], metrics["completion"][0])
        for position, metrics in zip(positions, run.evaluate(episodes, positions), strict=True)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--episodes", type=int, default=64, help="per map")
    parser.add_argument("--out", type=Path, default=Path("runs/flatland-ablation"))
    arguments, tables = parser.parse_args(), []
    for variant in arguments.variants:
        name = f"{variant}-{arguments.seed}"
        scores = arguments.out / f"{name}-{arguments.episodes}.csv"
        if not scores.exists():
            rows = completions(variant, arguments.seed, arguments.out / name, arguments.episodes)
            rows.to_csv(scores, index=False, float_format="%.4f")
        tables.append(pd.read_csv(scores))
    table = pd.concat(tables).pivot_table("completion", "variant", "map", sort=False)
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
