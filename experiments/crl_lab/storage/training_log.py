"""Reading curves from a run's training.csv."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from crl_jax.metrics import mean_training_return
from crl_lab.storage.csv_tables import TRAINING
from crl_lab.storage.run_directory import RunDirectory

RETURN = "episode_return"


class Curve(NamedTuple):
    """One logged metric: the steps at which it was logged, and its values by seed and step."""

    steps: np.ndarray
    values: np.ndarray


def read_curves(
    runs: Sequence[RunDirectory], seeds: Sequence[int], metrics: Collection[str] = ()
) -> dict[str, Curve]:
    """Return some or all of the logged metrics of runs with these seeds. What a log lacks is NaN."""
    found, rows = defaultdict(list), {seed: row for row, seed in enumerate(seeds)}
    for run in runs:
        for seed, step, _, metric, value in TRAINING.read(run.training, metrics):
            if seed in rows:
                found[metric].append((rows[seed], step, float(value)))
    curves = {}
    for metric, cells in found.items():
        places, logged, numbers = zip(*cells, strict=True)
        steps, columns = np.unique(logged, return_inverse=True)
        values = np.full((len(seeds), len(steps)), np.nan)
        values[places, columns] = numbers
        curves[metric] = Curve(steps, values)
    return curves


def training_returns(run: RunDirectory, seeds: Sequence[int], boundaries: Sequence[int]) -> np.ndarray | None:
    """Return the mean return during training by seed and position, or None if the log does not have all."""
    curve = read_curves([run], seeds, [RETURN]).get(RETURN)
    if curve is None or not np.isin(boundaries[1:], curve.steps).all():
        return None
    spans = [(start, (curve.steps > start) & (curve.steps <= end)) for start, end in pairwise(boundaries)]
    return np.array(
        [
            [mean_training_return(curve.steps[own] - start, row[own]) for start, own in spans]
            for row in curve.values
        ]
    )
