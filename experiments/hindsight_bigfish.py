"""Hindsight action sets on compiled Bigfish, beside CLEAR and plain DQN with the same replay.

On one core, the trial takes two hours and --tune one. docs/guides/hindsight.md has our results.
"""

from pathlib import Path

import pandas as pd

from crl_lab import Search, Study, tune
from crl_lab.studies.trials import Column, leads_table, means_table, run_trial, tuned
from hindsight_room import PLAIN_DQN

PRESET = "compiled-bigfish-complete"
TUNING = Path(__file__).parent / "results" / "hindsight_bigfish-tuning.csv"
_EVALUATION = {"evaluation.interval": 20_000_000, "evaluation.sampled": False}
_OF_DQN = {"learner.learning_rate": [3e-4, 3e-3], "learner.discount": [0.98, 0.995]}
_OF_CLEAR = {"learner.learning_rate": [1e-3, 6e-3], "method.policy_cloning_cost": [0.03, 0.3]}
SEARCHES = {
    "hindsight": Search("hindsight", _OF_DQN, _EVALUATION),
    "DQN with the same replay": Search("hindsight", _OF_DQN, _EVALUATION | PLAIN_DQN),
    "clear": Search("clear", _OF_CLEAR, _EVALUATION | {"method.replay_steps": 500_000}),
}
COLUMNS = {"Return": Column(PRESET, "continual_return"), "Forgetting": Column(PRESET, "forgetting", -1)}


def search(study: Study) -> None:
    tune(study, [PRESET], SEARCHES, lambda run: run.metrics()["continual_return"], seeds=1)


def main(study: Study) -> None:
    rows = run_trial(study, [PRESET], tuned(SEARCHES, TUNING))
    study.save_table(means_table(study.title, pd.DataFrame(rows), COLUMNS), rows)
    study.save_table(leads_table(study.title, pd.DataFrame(rows), "hindsight", COLUMNS), part="leads")


if __name__ == "__main__":
    Study.run(main, seeds=10, tuning=search)
