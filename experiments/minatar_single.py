"""PPO on single MinAtar games, beside gymnax's own figures."""

from crl_envs.games.gymnax_games import MINATAR_PPO
from crl_lab import Study
from crl_lab.report.statistics import INTERVAL, format_estimate
from crl_lab.report.tables import Table
from crl_lab.storage.results import Results

GAMES = ["Breakout-MinAtar", "Asterix-MinAtar"]
# gymnax's figures are for this budget, and for sampled actions.
GYMNAX = {"steps_per_task": 10_000_000, "evaluation.episodes": 64}


def train_games(study: Study) -> dict[str, Results]:
    """Train each game alone, or resume it. About 15 minutes of one core go to each seed of a game."""
    shared = {"cycles": 1} | ({} if study.scale == "smoke" else GYMNAX)
    variants = [("ft", shared | {"tasks": [{"env": {"id": game}}]}) for game in GAMES]
    study.require(runs := study.train(["minatar-cycle"], variants))
    return dict(zip(GAMES, runs, strict=True))


def main(study: Study) -> None:
    rows, records = [], []
    for game, run in train_games(study).items():
        final = {metric: run.values[metric][:, -1, 0] for metric in ("sampled_return", "return")}
        rows.append([game, *map(format_estimate, final.values()), f"{MINATAR_PPO[game]:g}"])
        records += [
            {"game": game, "seed": seed, "steps": run.steps[-1], "metric": metric, "value": values[row]}
            for metric, values in final.items()
            for row, seed in enumerate(run.seeds)
        ]
    header, notes = ["Game", "Sampled return", "Greedy return", "gymnax's PPO"], [f"Values are {INTERVAL}."]
    study.save_table(Table(f"{study.title}, {study.scale} scale", header, rows, notes), records)


if __name__ == "__main__":
    Study.run(main)
