"""Playing the reference policies, which learn nothing, on a run's evaluation episodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from crl_envs import host_session
from crl_envs.host.simulator import DrivingError
from crl_jax.task import ActiveTask
from crl_lab.messages import Say
from crl_lab.training.evaluation_tasks import EvaluationTask
from crl_lab.training.experiment import Experiment, Means, with_all_metrics

# Each action takes an evaluation of its own.
MOST_CONSTANT_ACTIONS = 64


def reference_players(experiment: Experiment, evaluated: EvaluationTask) -> dict[str, Callable[[int], Means]]:
    """Return, for each reference policy, a function that plays a number of episodes for every seed."""
    players: dict[str, Callable[[int], Means]] = {}
    for name, task in evaluated.references.items():
        players[name] = partial(experiment.play, None, task)
        spec = task.env.spec
        if name == "random" and spec.action_count <= MOST_CONSTANT_ACTIONS and not spec.continuous:
            # A reference's own task may ignore the actions that it is given.
            players["best-constant"] = partial(_play_best_constant, experiment, evaluated.task)
    return players


def evaluate_references(experiment: Experiment, episodes: int, say: Say) -> list[dict[str, Means]]:
    """Return each reference policy's metrics on each task. They are NaN where it cannot play."""
    played: dict[int, dict[str, Means]] = {i: {} for i in experiment.identities}
    for i, results in played.items():
        evaluated = experiment.evaluation_task(i)
        for name, play in reference_players(experiment, evaluated).items():
            try:
                with host_session():
                    results[name] = play(episodes)
            except DrivingError as error:
                say(f"warning: {name} has no figures on {evaluated.name}: {error}.")
                metrics = experiment.metric_names(evaluated.references[name])
                results[name] = dict.fromkeys(metrics, np.full(experiment.rows, np.nan))
    policies = dict.fromkeys(name for results in played.values() for name in results)
    each = {x: with_all_metrics([played[i].get(x, {}) for i in experiment.identities]) for x in policies}
    return [{name: each[name][place] for name in policies} for place in range(len(experiment.identities))]


def _play_best_constant(experiment: Experiment, task: ActiveTask, episodes: int) -> Means:
    """Play each of the task's actions all the time, and keep each seed's best, with that `action`."""
    rows, measure = experiment.rows, [*experiment.sequence.headline_metrics, "return"][0]
    played = [
        experiment.play(None, task, episodes, action) | {"action": np.full(rows, action)}
        for action in np.flatnonzero(task.action_mask).tolist()
    ]
    best = np.argmax([metrics[measure] for metrics in played], axis=0)
    return {name: np.array([x[name] for x in played])[best, np.arange(rows)] for name in played[0]}
