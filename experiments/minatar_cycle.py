"""MinAtar's four games, twice over, on PPO."""

from crl_lab import Study

METRICS = ["normalised_sampled_return", "normalised_return", "normalised_training_return", "peak_forgetting"]


def main(study: Study) -> None:
    runs = study.train(["minatar-cycle"], ["ft", "ewc", "clear", "packnet"])
    study.table(runs, METRICS)
    study.curves(runs)


if __name__ == "__main__":
    Study.run(main)
