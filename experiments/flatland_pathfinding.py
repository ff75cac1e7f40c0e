"""Does each of CDE's baselines learn? Completion on Pathfinding, after that task alone. It resumes."""

import argparse
from pathlib import Path

import crl_lab
from crl_lab.config.curricula import SKILLS
from crl_lab.report.statistics import format_estimate

METHODS = ("a2c", "ppo", "dqn-mas", "dqn-cbp", "packnet", "bbf", "cde-bn", "cde-mv")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/pathfinding"))
    arguments = parser.parse_args()
    # A token second task, because PackNet does not prune in a sequence's last.
    settings = {
        "env": "flatland",
        "tasks": [SKILLS["p"], {"env": {"map": "pathfinding"}, "steps": 1}],
        "evaluation": {"tasks": [], "episodes": 128, "interval": 320_000},
    }
    for method in arguments.methods:
        out, seeds = arguments.out / method, {"seeds": arguments.seeds, "first_seed": arguments.first_seed}
        completion = crl_lab.train(settings, out, method=method, **seeds, progress=False).matrix[:, 1, 0]
        print(f"{method:8} {format_estimate(completion)}  {completion.round(3).tolist()}", flush=True)


if __name__ == "__main__":
    main()
