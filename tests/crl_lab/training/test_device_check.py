"""A job that asked for a GPU must not train on the CPU."""

import os
import subprocess

import jax
import pytest

from crl_lab import CrlError, sweep
from crl_lab.training.device_check import check_device, require_gpu
from helpers import CRL

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs a machine without a GPU")


@pytest.fixture(autouse=True)
def no_platform_is_named():
    before = jax.config.jax_platforms
    jax.config.update("jax_platforms", None)
    yield
    jax.config.update("jax_platforms", before)


@pytest.mark.parametrize(
    "assignment", ["SLURM_JOB_GPUS=0", "SLURM_STEP_GPUS=2,3", "SLURM_GPUS_ON_NODE=1", "SLURM_GPUS=a100:2"]
)
def test_a_job_with_a_gpu_fails_before_it_opens_a_run(crl, tmp_path, monkeypatch, assignment):
    monkeypatch.setenv(*assignment.split("="))
    status, _, errors = crl("train", "minigrid-expansion", "--scale", "smoke")
    assert status == 1
    assert assignment in errors and "JAX_PLATFORMS=cpu" in errors
    with pytest.raises(CrlError, match="asked for a GPU"):
        sweep({"presets": "minigrid-expansion", "scale": "smoke"})
    assert not list(tmp_path.iterdir())


def test_the_cpu_is_allowed_where_it_is_meant(monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "0")
    check_device()
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    jax.config.update("jax_platforms", "cpu")
    check_device()
    with pytest.raises(CrlError, match="one is needed, but JAX_PLATFORMS=cpu"):
        require_gpu("one is needed")


@pytest.mark.parametrize("platforms", ["cuda", "cuda,cpu", "cdua"])
def test_a_missing_platform_gets_a_short_error(tmp_path, platforms):
    environment = os.environ | {"JAX_PLATFORMS": platforms}
    command = [*CRL, "train", "minigrid-expansion", "--scale", "smoke"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: JAX_PLATFORMS is {platforms!r}")
    assert not list(tmp_path.iterdir())
