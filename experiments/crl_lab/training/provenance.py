"""What run.json says of a run: what it is, and what software and hardware made it."""

import json
import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import joblib

from crl_lab.config.config import Config
from crl_lab.config.resolve import changes_from_preset
from crl_lab.training.experiment import Experiment

_PACKAGES = (
    "crl-jax",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "numpy",
    "envpool",
    "gymnasium",
    "gymnax",
    "minigrid",
    "flatland-rl",
    "flatland-baselines",
)


def describe_config(config: Config) -> dict[str, Any]:
    """Return the facts that must stand beside any result, such as the method and the changed options."""
    return {
        "name": config.name,
        "method": config.method["name"],
        "learner": config.learner.get("name"),
        "scale": config.scale,
        "changes": changes_from_preset(config),
        "caveat": config.recipe.caveat,
        "seeds": config.seed_list,
    }


def describe_run(experiment: Experiment, config: Config) -> dict[str, Any]:
    """Return the contents of run.json, which are enough to report on the run without its learner."""
    sequence = experiment.sequence
    tasks = [
        {
            "name": task.name,
            "actions": list(task.actions),
            "env": {"name": origin.env_name, **origin.options.model_dump(mode="json")},
            "identity": identity,
        }
        | ({"wrappers": origin.wrappers} if origin.wrappers else {})
        | ({"reference": origin.reference._asdict()} if origin.reference else {})
        for task, origin, identity in zip(
            sequence.tasks, sequence.origins, experiment.identities, strict=True
        )
    ]
    return {
        **describe_config(config),
        "tasks": [
            tasks[index % sequence.listed]
            | {"budget": task.steps, "last_step": experiment.schedule.boundaries[index + 1]}
            | sequence.origins[index % sequence.listed].entry.model_dump(
                mode="json", include={"stages"}, exclude_none=True
            )
            for index, task in enumerate(sequence.curriculum)
        ],
        "cycles": sequence.cycles,
        "evaluated_only": tasks[sequence.listed :],
        "normalised": sequence.normalised,
        "measure": config.evaluation.measure if sequence.headline_metrics else "return",
        "headline": {"task": sequence.headline, "metrics": list(sequence.headline_metrics)},
        "backend_note": sequence.options[0].backend_note,
        "config": config.to_dict(),
        **describe_machine(),
        "resumed": [],
    }


def describe_machine() -> dict[str, Any]:
    """Return the time, the device, the number of cores and the versions of the software."""
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": jax.devices()[0].device_kind,
        "cores": joblib.cpu_count(),
        **_describe_software(),
    }


@cache
def _describe_software() -> dict[str, Any]:
    installed = {found.name.lower().replace("_", "-"): found.version for found in metadata.distributions()}
    return {
        "versions": {"python": platform.python_version()} | {name: installed.get(name) for name in _PACKAGES},
        "commit": _commit(),
    }


def _commit() -> str | None:
    """Return the commit of crl-jax itself, from its checkout or from pip's record of a git install."""
    root = Path(__file__).resolve().parents[3]
    try:
        if (root / "experiments" / "crl_lab").is_dir() and (root / ".git").exists():
            # `git describe --dirty` would lock the user's index, and a kill could leave the lock behind.
            command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
            lines = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()
            return lines[0].split()[-1] + "-dirty" * (not lines[-1].startswith("#")) if lines else None
        origin = json.loads(metadata.distribution("crl-jax").read_text("direct_url.json") or "{}")
    except (OSError, metadata.PackageNotFoundError):
        return None
    return origin.get("vcs_info", {}).get("commit_id")
