"""Beginning a run with another run's state and history."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from crl_jax.algorithm import Algorithm
from crl_jax.review import needs_experience, review, reviewer
from crl_jax.task import ActiveTask
from crl_jax.wrapper_statistics import as_played_by
from crl_lab.errors import CrlError
from crl_lab.storage.arrays import named_leaves
from crl_lab.storage.changes import find_changes, in_words
from crl_lab.training.branch_point import describe_task, source_of
from crl_lab.training.dependencies import describe_dependencies
from crl_lab.training.experiment import Experiment, Means
from crl_lab.training.inheritance import Inheritance

# `(step, task, metrics)` writes to the training log, and with a list of metrics by task to the evaluations.
Logger = Callable[[int, int, Any], None]


class Branch:
    """The start of `experiment`'s runs from their source. Making one checks that the source's state fits."""

    def __init__(self, experiment: Experiment) -> None:
        self._source = source_of(experiment.config)
        self._steps = [0, *experiment.schedule.inherited]
        earlier = Experiment(self._source.config)
        try:
            self._inheritance = Inheritance(experiment, earlier)
        except ValueError as error:
            raise CrlError(f"this run cannot go on from {self._source.path}: {error}.") from None
        new, config = self._inheritance.new_methods, experiment.config
        self._reviewer = reviewer(cast(Algorithm, config.build_learner()), new) if new else None
        self._saved_boundaries(config.seed_list)
        self._source.history(config.seed_list, self._steps[-1])
        theirs = [describe_task(earlier.sequence, place) for place in range(len(earlier.tasks))]
        ours = [describe_task(experiment.sequence, place) for place in range(len(experiment.tasks))]
        self._columns = [theirs.index(task) if task in theirs else None for task in ours]
        self._asked = config.branch.after_task if config.branch else None
        self._policy, self._review = experiment.policy, experiment.devices.per_row(self._review_row, 3)

    @cached_property
    def description(self) -> dict[str, Any]:
        """What run.json says of where the run came from."""
        record, now = self._source.record, describe_dependencies(self._source.config)
        return {
            "step": self._steps[-1],
            "source": {
                key: record.get(key) for key in ("name", "method", "learner", "changes", "time", "commit")
            },
            "carried": self._inheritance.carried,
            "anew": self._inheritance.anew,
            "code_changes": find_changes(record, {"dependencies": now["dependencies"]}),
            "new_tasks": [place for place, column in enumerate(self._columns) if column is None],
        }

    def explanation(self) -> list[str]:
        """Return sentences that say what the branch takes over, and what starts anew."""
        last, found = len(self._steps) - 2, self.description
        lines = [
            f"Going on from {self._source.path} after task {last}, with {in_words(found['carried'], 20)}."
        ]
        if last != self._asked:
            lines.append(
                f"Its task {last + 1} is trained again, because the method treats a last task differently."
            )
        if changes := self._inheritance.changes:
            shown = (
                f"{key} from {old} to {new}" for key, (old, new) in changes.items() if None not in (old, new)
            )
            lines.append(f"Changed: {in_words(shown, 20)}.")
        if found["anew"]:
            lines.append(f"Starting anew: {in_words(found['anew'], 20)}.")
        if self._reviewer:
            how = ", which are played again without learning" * needs_experience(self._reviewer)
            lines.append(f"The new method's hooks first run over the earlier tasks{how}.")
        if changed := in_words(found["code_changes"]):
            lines.append(f"warning: since the source was trained, there was a change in {changed}.")
        return lines

    def first_state(self, experiment: Experiment, seeds: Sequence[int]) -> Any:
        """Return the state of step 0. If the source no longer has its own, it is drawn again."""
        state = experiment.init()
        return (
            self._taken_over(experiment, seeds, state, 0) if 0 in self._source.saved_steps(seeds) else state
        )

    def replay(
        self,
        experiment: Experiment,
        seeds: Sequence[int],
        first: Any,
        log_training: Logger,
        log_evaluation: Logger,
    ) -> Iterator[tuple[int, Any]]:
        """Log the source's history from the `first_state` on, and yield each task's last step and state."""
        evaluations, training = self._source.history(seeds, self._steps[-1])
        saved, names = self._saved_boundaries(seeds), experiment.evaluated_metrics()
        latest = first
        for step, task in sorted(evaluations.keys() | training.keys()):
            if (step, task) in training:
                log_training(step, task, {metric: x for (metric,), x in training[step, task].items()})
            if step and step in saved:
                before, latest = latest, self._taken_over(experiment, seeds, latest, step)
                latest = (
                    self._reviewed(experiment, latest, before.model.params, task)
                    if self._reviewer
                    else latest
                )
            if (step, task) in evaluations:
                state = latest if step in saved else None
                log_evaluation(
                    step, task, self._evaluation(experiment, state, step, evaluations[step, task], names)
                )
            if step and step in saved:
                yield step, latest

    def _saved_boundaries(self, seeds: Sequence[int]) -> set[int]:
        saved = self._source.saved_steps(seeds) & set(self._steps)
        if self._reviewer and (lost := set(self._steps) - saved):
            raise CrlError(
                f"a new method must be shown the earlier tasks, and {self._source.path} has no checkpoint of "
                f"step {min(lost):,}. Restore it from a copy."
            )
        return saved

    def _evaluation(
        self, experiment: Experiment, state: Any, step: int, old: dict[Any, np.ndarray], names: list[str]
    ) -> list[Means]:
        """Return the source's evaluation for the branch's tasks. New ones are played, given a state."""
        new = self.description["new_tasks"] if state is not None else []
        played = dict(
            zip(
                new, experiment.evaluate(state, step, experiment.config.evaluation.episodes, new), strict=True
            )
        )
        missing = np.full(experiment.rows, np.nan)
        return [
            {name: played.get(place, {}).get(name, old.get((column, name), missing)) for name in names}
            for place, column in enumerate(self._columns)
        ]

    def _taken_over(self, experiment: Experiment, seeds: Sequence[int], earlier: Any, step: int) -> Any:
        """Return the source's state at `step`, with the branch's `earlier` arrays for those that it lacks."""
        own = {name: np.asarray(x)[: len(seeds)] for name, x in named_leaves(earlier).items()}
        state = self._inheritance.state(self._source.arrays(seeds, step), own, step, len(seeds))
        learner = getattr(experiment.learner, "learner", experiment.learner)
        if not self._inheritance.keeps_optimiser and isinstance(learner, Algorithm):
            cleared = jax.device_get(jax.vmap(learner.fresh_optimiser_state)(state.model.params))
            state = state.replace(model=state.model._replace(opt_state=cleared))
        return experiment.devices.put(state, experiment.rows)

    def _review_row(
        self, state: Any, before: Any, seed: Any, task: ActiveTask, updates: Any
    ) -> tuple[Any, Any]:
        played = as_played_by(self._policy(state, task), task.for_seed(seed))
        return review(cast(Algorithm, self._reviewer), state, before, played, updates)

    def _reviewed(self, experiment: Experiment, state: Any, before: Any, position: int) -> Any:
        task = experiment.stages[position][-1]
        updates = -(-int(task.steps) // experiment.learner.steps_per_update)
        method, model = self._review(state, before, experiment.seeds, task, updates)
        # The source trained the later tasks without whatever the method did to the model.
        return state.replace(method=method, model=model if position == len(self._steps) - 2 else state.model)
