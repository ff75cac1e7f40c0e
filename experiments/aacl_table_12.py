"""AACL's Table 12: twenty MiniGrid tasks."""

from dataclasses import replace

from crl_lab import Study
from crl_lab.storage.results import Results

PRESETS = ["minigrid-20-tasks"]
METHODS = ["online-ewc", "aacl"]
CYCLE = 5


def first_cycle(run: Results) -> Results:
    early = run.steps <= run.boundaries[CYCLE]
    values = {metric: values[:, early, :CYCLE] for metric, values in run.values.items()}
    record = run.record | {"tasks": run.record["tasks"][:CYCLE]}
    return replace(run, record=record, steps=run.steps[early], values=values)


def main(study: Study) -> None:
    study.table(runs := study.train(PRESETS, METHODS))
    # Transfer over twenty tasks cannot exceed 0.1, so the paper's 0.29 and 0.35 must be of the first five.
    early = replace(study, name=f"{study.name}-first-cycle", title=f"{study.title}, after the first five")
    early.table([first_cycle(run) for run in runs])


if __name__ == "__main__":
    Study.run(main)
