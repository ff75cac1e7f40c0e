"""The runs that stand side by side in one table."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from crl_lab.report.labels import Labels, method_label, names_learner, told_apart
from crl_lab.report.references import Reference, choose_references
from crl_lab.storage.results import Results

# Over different games these say little, so tables give the scores' means in their place.
_RAW_MEANS = "continual_return", "sampled_return", "training_return"


@dataclass(frozen=True)
class Comparison:
    """The runs of one task sequence at one scale, which share a table.

    Attributes:
        runs: The finished runs, if any.
        has_namesake: Whether another comparison in the report has the same name and scale.
        unfinished: The contents of each unfinished run's run.json, by its directory.
        notes: Sentences on which runs were left out, and on how the environment differs from a namesake's.
        renamed: New names for runs, by the label or the method that they replace.
        ordered: Whether the user has put the runs in their order, so that figures show the first ones.
    """

    runs: Sequence[Results]
    has_namesake: bool = False
    unfinished: dict[Path, dict[str, Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    ordered: bool = False

    @property
    def record(self) -> dict[str, Any]:
        """The contents of one run's run.json, for the facts that all the runs share."""
        return self.runs[0].record if self.runs else next(iter(self.unfinished.values()))

    def label_of(self, record: dict[str, Any]) -> str:
        """Return a run's `method_label`. If any method here is on an unusual learner, all name theirs."""
        return method_label(record, self._names_learners)

    @cached_property
    def _names_learners(self) -> bool:
        return any(map(names_learner, self.naming.records))

    @cached_property
    def naming(self) -> Labels:
        """What makes the short labels of the finished and the unfinished runs."""
        return Labels([*(run.record for run in self.runs), *self.unfinished.values()], self.renamed)

    @cached_property
    def unfinished_seeds(self) -> Counter[str]:
        """How many unfinished seeds each method has, by its label."""
        return Counter(self.naming.of(record) for record in self.unfinished.values() for _ in record["seeds"])

    @property
    def title(self) -> str:
        """The heading of the comparison's tables and figures."""
        example = self.runs[0].path if self.runs else next(iter(self.unfinished))
        # A figure is often shown alone, and must still say what the agent saw.
        seen = self.record["changes"].get("env.observation")
        title = f"{self.record['name']}, {self.record['scale']} scale" + f", observing {seen}" * bool(seen)
        return title + f", as in {example}" * self.has_namesake

    @cached_property
    def labels(self) -> list[str]:
        """A label for each run: its method and what sets it apart, and its folder if that is not enough."""
        labels = told_apart(
            [self.naming.of(run.record) for run in self.runs], [run.location for run in self.runs]
        )
        return [self.renamed.get(label, label) if " in " in label else label for label in labels]

    @property
    def distinct_tasks(self) -> dict[int, str]:
        """A label for each task, by position. Repeats are left out: their evaluations are the same."""
        positions = defaultdict(list)
        tasks = self.runs[0].tasks
        for position, task in enumerate(tasks):
            positions[task["identity"]].append(str(position))
        return {
            first: f"{', '.join(found[:3] + ['...'] * (len(found) > 3))}: {tasks[first]['name']}"
            for first, found in positions.items()
        }

    @cached_property
    def references(self) -> list[Reference]:
        """The rows of the reference policies."""
        return choose_references(self.runs)

    def metric_names(self) -> list[str]:
        """Return the metrics that any of the runs has, in the order of the table's columns."""
        each = sorted((list(run.metrics()) for run in self.runs), key=len, reverse=True)
        names = list(dict.fromkeys(name for names in each for name in names))
        first = self.runs[0]
        hidden = (
            _RAW_MEANS if first.normalised else ["continual_return"] * (first.continual_measure != "return")
        )
        return [name for name in names if name not in hidden]

    @property
    def main_metric(self) -> str:
        """The metric by which the runs are ranked."""
        return [
            *self.runs[0].headline_metrics,
            "normalised_return" if self.runs[0].normalised else "continual_return",
        ][0]

    def best(self, count: int) -> list[int]:
        """Return the places of that many runs with the highest means of the main metric, in their order."""
        scores = [run.metrics()[self.main_metric][run.healthy] for run in self.runs]
        means = np.array([score.mean() if len(score) else np.nan for score in scores])
        return sorted(np.argsort(-means, kind="stable")[:count].tolist())

    @property
    def stage_labels(self) -> list[str]:
        """The labels of the rows of the train × evaluation matrix."""
        tasks = self.runs[0].record["tasks"]
        return ["untrained", *(f"{position}: {task['name']}" for position, task in enumerate(tasks))]
