"""Means and intervals over seeds."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit  # The quantile of Student's t; scipy.stats takes a second to import.

INTERVAL = "mean ± half-width of the 95% confidence interval over seeds (Student's t)"


class Estimate(NamedTuple):
    """A mean with its uncertainty. They are NaN with too few seeds: a mean needs one, an interval two."""

    mean: np.ndarray
    standard_error: np.ndarray
    half_width: np.ndarray


def estimate(values: np.ndarray) -> Estimate:
    """Return the mean over the first axis, which is the seeds, with its error and its 95% half-width."""
    count, undefined = len(values), np.full(values.shape[1:], np.nan)
    if count < 2:
        return Estimate(values[0] if count else undefined, undefined, undefined)
    standard_error = values.std(0, ddof=1) / np.sqrt(count)
    return Estimate(values.mean(0), standard_error, stdtrit(count - 1, 0.975) * standard_error)


def format_estimate(values: np.ndarray) -> str:
    """Return the mean of the seeds' `values` as text, with its 95% half-width if it has one."""
    mean, _, half_width = map(float, estimate(values))
    if np.isnan(mean):
        return "n/a"
    return f"{mean:z.3f}" if np.isnan(half_width) else f"{mean:z.3f} ± {half_width:.3f}"
