"""Beginning a run with an export's weights."""

from pathlib import Path
from typing import Any, cast

import jax
import numpy as np

from crl_jax.learner import Policy, WarmStartingLearner
from crl_jax.scales import with_scales_like
from crl_jax.wrapper import unwrapped
from crl_jax.wrapper_statistics import PolicyWithStatistics
from crl_lab.errors import CrlError
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.experiment import Experiment
from crl_lab.training.restore import RestoredRun, load_run


def starting_policy(experiment: Experiment) -> Policy | None:
    """Return the policy of the configuration's `start_from`, if it has one, after checking that it fits."""
    config, learner = experiment.config, experiment.learner
    if config.start_from is None:
        return None
    path, method = Path(config.start_from).expanduser(), config.method["name"]
    if not RunDirectory(path).policy.is_dir():
        raise CrlError(
            f"start_from is {path}, which is not an export. Give its path from the working folder, "
            "or make one with: crl export RUN_DIR --out DIR"
        )
    if not (isinstance(learner, WarmStartingLearner) and learner.can_start_warm):
        raise CrlError(f"{method} cannot begin with trained weights. Leave out start_from.")
    export = load_run(path)
    policy = with_scales_like(export.policy(), experiment.policy_shapes())
    if network_outline(policy) != network_outline(experiment.policy_shapes()):
        differences = [
            f"{key}={theirs} (here {ours})"
            for key, (theirs, ours) in export.config.differences(config).items()
            if key.startswith(("method.", "learner.", "env."))
            and None not in (theirs, ours)
            and key not in config.traced_options(learner).values()
        ]
        raise CrlError(
            f"{path} has another network, or other observations or actions, than this run. It has "
            f"{', '.join(differences) or 'other tasks'}. "
            "Take the options that shape those from its config.yaml."
        )
    return _with_each_tasks_statistics(policy, export, experiment)


def starting_state(experiment: Experiment) -> Any:
    """Return the state at step 0, with the weights and the scales of any `start_from` export."""
    state = experiment.init(policy=starting_policy(experiment))
    if experiment.config.start_from is None or not getattr(
        getattr(state, "scales", None), "by_environment", ()
    ):
        return state
    export, scales = (
        load_run(Path(experiment.config.start_from).expanduser()),
        list(state.scales.by_environment),
    )
    known = [unwrapped(task.env) for task in export.experiment.tasks]
    for task in experiment.outlines:
        if unwrapped(task.env) in known:
            policy: Any = export.policy(task=known.index(unwrapped(task.env)))
            policy = with_scales_like(policy, experiment.policy_shapes())
            rows = jax.tree.map(
                lambda x: np.asarray(x)[None], getattr(policy, "policy", policy).observation_scale
            )
            scales[task.environment] = experiment.devices.put(rows, experiment.rows)
    return state.replace(scales=state.scales.replace(by_environment=tuple(scales)))


def _with_each_tasks_statistics(policy: Policy, export: RestoredRun, experiment: Experiment) -> Policy:
    """Give each task the export's statistics for the same environment, or else those of its last task."""
    if not isinstance(policy, PolicyWithStatistics):
        return policy
    known, rows = list(enumerate(export.experiment.tasks)), []
    for task in experiment.tasks:
        position = next((position for position, other in known if task.shares_world(other)), None)
        rows.append(cast(PolicyWithStatistics, export.policy(task=position)).statistics)
    return policy.replace(statistics=jax.tree.map(lambda *each: np.stack(each), *rows))


def network_outline(policy: Policy) -> tuple[object, object]:
    """Return a policy's shapes and its pytree structure, which holds the network's own settings."""
    return jax.tree.structure(policy), [leaf.shape for leaf in jax.tree.leaves(policy)]
