"""The training that a Slurm job does, once it is ready for signals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from crl_lab.config.plugins import load_plugin
from crl_lab.config.resolve import load_config
from crl_lab.errors import CrlError
from crl_lab.storage.loading import is_finished
from crl_lab.sweeps.plan import Run
from crl_lab.sweeps.waves import train_in_waves
from crl_lab.training.device_check import require_gpu
from crl_lab.training.process import set_up_process


def train_runs(
    settings: Sequence[tuple[Path, dict[str, Any]]],
    plugins: Sequence[Path],
    checkpoint_seconds: float,
    gpus: int,
) -> None:
    """Train a job's runs, and raise a `CrlError` unless all finish. The arguments are a `Job`'s fields."""
    set_up_process()
    if gpus:
        require_gpu("the sweep's slurm.gpus asks for a GPU")
    for plugin in plugins:
        load_plugin(plugin)
    runs = [Run(path, load_config(config), config["first_seed"], 0) for path, config in settings]
    train_in_waves(runs, len(runs), checkpoint_seconds, progress=True)
    if unfinished := sum(not is_finished(run.directory) for run in runs):
        raise CrlError(f"{unfinished} of this job's {len(runs)} runs did not finish.")
