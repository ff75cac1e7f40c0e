"""AACL and its baselines on compiled Bigfish, with equal tuning and paired seeds.

On one core, the trial takes about five hours and --tune three. docs/papers/protocol.md has the rules.
"""

from aacl_room_trial import OWN_OPTIONS, RESULTS, criterion, save_by_direction
from crl_lab import Search, Study, tune
from crl_lab.studies.trials import run_trial, tuned

PRESETS = ["compiled-bigfish-expansion", "compiled-bigfish-contraction"]
TUNING = RESULTS / "aacl_bigfish_trial-tuning.csv"
# This is half of the presets' budget, and twice the paper's.
_BUDGET = {"steps_per_task": 10_000_000, "evaluation.interval": 10_000_000, "evaluation.sampled": False}
_ENTROPY = {"learner.entropy_cost": [0.015, 0.06]}
SEARCHES = {
    method: Search(
        method,
        {"learner.learning_rate": [1.5e-3, 6e-3]} | (_ENTROPY if own.keys() == _ENTROPY.keys() else own),
        _BUDGET,
    )
    for method, own in OWN_OPTIONS.items()
}


def search(study: Study) -> None:
    tune(study, PRESETS, SEARCHES, criterion, seeds=1)


def main(study: Study) -> None:
    save_by_direction(study, run_trial(study, PRESETS, tuned(SEARCHES, TUNING)))


if __name__ == "__main__":
    Study.run(main, seeds=10, tuning=search)
