"""What matters in flatland-plus: short runs that each undo one ingredient. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import crl_lab
from crl_lab.curricula import PLUS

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
SHORT = {"steps_per_task": 1_000_000, "evaluation.episodes": 256, "evaluation.interval": 10**9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/flatland-ablation"))
    arguments, rows = parser.parse_args(), {}
    for name in arguments.variants:
        out, overrides = arguments.out / f"{name}-{arguments.seed}", SHORT | VARIANTS[name]
        results = crl_lab.train("flatland-plus", out, first_seed=arguments.seed, overrides=overrides)
        rows[name] = {task["name"]: x for task, x in zip(results.tasks, results.matrix[0, -1], strict=True)}
    print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    main()
