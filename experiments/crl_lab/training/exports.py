"""Policy-only exports: one seed's policy for each task, without optimiser, replay or logs."""

import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.learner import Policy
from crl_lab.errors import CrlError, writing_to
from crl_lab.paths import local_path, names_in
from crl_lab.storage.arrays import DAMAGE, as_tree, load_arrays, named_leaves, save_arrays, verified_manifest
from crl_lab.storage.run_directory import RunDirectory, write_json
from crl_lab.storage.stored_config import stored_config
from crl_lab.training.experiment import Experiment
from crl_lab.training.programs import Policies

_SHARED = "policy"


def write_export(out: Path, record: dict[str, Any], seed: int, step: int, policies: list[Policy]) -> None:
    """Write one seed's `policies`, one for each task, to the new folder `out`.

    The last task's policy is stored whole. Of each other task's, only the arrays that differ are stored.
    """
    if local_path(out).is_file() or names_in(out):
        raise CrlError(f"{out} is not empty. Choose a new folder with --out.")
    *others, shared = map(named_leaves, policies)
    arrays = {f"{_SHARED}/{name}": leaf for name, leaf in shared.items()}
    for task, own in enumerate(others):
        arrays |= {f"task{task}/{name}": x for name, x in own.items() if not np.array_equal(x, shared[name])}
    config = stored_config(record).model_copy(update={"seeds": 1, "first_seed": seed})
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=out) as scratch:
            draft = RunDirectory(Path(scratch))
            save_arrays(draft.policy, arrays, {"step": step})
            draft.write_config(config)
            write_json(draft.record, record | {"seeds": [seed], "config": config.to_dict()})
            # run.json goes last, since nothing opens a folder without it.
            for part in (draft.policy, draft.config, draft.record):
                part.replace(out / part.name)


def read_export(run: RunDirectory, experiment: Experiment) -> tuple[int, Policies]:
    """Return the step at which an export was made, and a state that `experiment` can evaluate."""
    try:
        step = int(verified_manifest(run.policy)["step"])
    except DAMAGE as error:
        raise CrlError(
            f"{run.policy} is damaged: a file is missing, unreadable or altered. Copy or export it again."
        ) from error
    arrays = load_arrays(run.policy, "export")

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {
            name.removeprefix(f"{prefix}/"): x for name, x in arrays.items() if name.startswith(f"{prefix}/")
        }

    shapes = experiment.policy_shapes()
    policies = [
        as_tree(under(_SHARED) | under(f"task{i}"), shapes, run.policy) for i in range(len(experiment.tasks))
    ]
    return step, Policies(jax.tree.map(lambda *each: jnp.stack(each)[None], *policies))
