import json

import numpy as np
import pytest

from crl_lab import train
from tests.golden.cases import CASES, OUTPUTS, outputs

# One of each learner runs as users' runs do. So do two cases that amplify the unoptimised code's rounding.
WITH_USERS_SETTINGS = ["ft", "dqn", "ppo", "a2c", "dqn-mas", "ppo-uneven"]


def check(name, folder):
    train(CASES[name], folder, progress=False)
    found, recorded = outputs(folder), json.loads(OUTPUTS.read_text())[name]
    np.testing.assert_allclose(found["returns"], recorded["returns"], atol=1e-4)
    np.testing.assert_allclose(found["norms"], recorded["norms"], rtol=2e-3, atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name not in WITH_USERS_SETTINGS])
def test_a_short_run_gives_what_was_recorded(name, tmp_path):
    check(name, tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_USERS_SETTINGS)
def test_so_does_each_learner_with_users_compiler_settings(name, tmp_path, optimised):
    check(name, tmp_path / "run")
