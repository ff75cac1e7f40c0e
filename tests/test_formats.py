"""Runs that are stored in the repository, one for each learner, must open for good. Never remake them.

Each was trained on four devices, by `crl train` on its own config.yaml.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from crl_lab import load_results, load_run, train

STORED = Path(__file__).parent / "stored" / "format-1"
LEARNERS = ["impala", "dqn", "on-policy"]


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_stored_run_opens_and_scores_what_it_logged(learner):
    logged = load_results(STORED / learner).returns[:, -1]
    found = np.transpose([metrics["return"] for metrics in load_run(STORED / learner).evaluate()])
    assert np.ptp(logged) > 0
    np.testing.assert_allclose(found, logged, atol=1e-4)


@pytest.mark.parametrize(
    "learner", [LEARNERS[0], *(pytest.param(x, marks=pytest.mark.slow) for x in LEARNERS[1:])]
)
def test_a_stored_run_resumes_on_one_device(learner, tmp_path):
    stored, run = load_results(STORED / learner), shutil.copytree(STORED / learner, tmp_path / "run")
    (run / "summary.json").unlink()
    shutil.rmtree(run / "checkpoints" / str(stored.boundaries[-1]))
    resumed = train(run / "config.yaml", run, progress=False)
    assert resumed.record["resumed"][-1]["step"] == stored.boundaries[-2]
    np.testing.assert_allclose(resumed.returns, stored.returns, atol=1e-4)
