"""MinAtar's four games, twice over, on PPO."""

from crl_lab import Study
from crl_lab.studies.study import Variant

METRICS = ["normalised_sampled_return", "normalised_return", "normalised_training_return", "peak_forgetting"]
# These are the best trials of sequence_calibration.py.
CALIBRATED: list[Variant] = [
    ("ewc", {"method.ewc_lambda": 1}),
    ("clear", {"method.policy_cloning_cost": 0.1}),
    ("packnet", {"method.prune_share": 0.75}),
]


def main(study: Study) -> None:
    runs = study.train(["minatar-cycle"], ["ft", *CALIBRATED])
    study.table(runs, METRICS)
    study.curves(runs)


if __name__ == "__main__":
    Study.run(main)
