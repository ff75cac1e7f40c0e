"""Checking that JAX has the device that the user asked for, since it would fall back to the CPU."""

import os

import jax

from crl_lab.errors import CrlError

# Slurm sets these to the ids of the GPUs that a job or a step was given. The first GPU's id is 0.
_SLURM_GPU_IDS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
# It sets these to a number of GPUs, which may follow their type, as in `a100:2`.
_SLURM_GPU_COUNTS = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK")
_GPU_FIX = "Install JAX with CUDA as the manual says, and check that nvidia-smi shows the GPU there."


def require_gpu(reason: str) -> None:
    """Raise a `CrlError` unless JAX computes on a GPU.

    Args:
        reason: Why one is expected, as the start of a sentence, such as "this job asked for a GPU".
    """
    check_platforms()
    if (found := jax.default_backend()) == "gpu":
        return
    if platforms := jax.config.jax_platforms:
        raise CrlError(f"{reason}, but JAX_PLATFORMS={platforms} keeps JAX off it. Unset that variable.")
    raise CrlError(f"{reason}, but JAX finds only the {found.upper()}. {_GPU_FIX}")


def check_platforms() -> None:
    """Start JAX's back ends, and raise a `CrlError` if one that JAX_PLATFORMS names is missing."""
    platforms = jax.config.jax_platforms or ""
    missing = (
        f"JAX_PLATFORMS is {platforms!r}, but JAX cannot use that here. Correct the variable, or unset it. "
        f"For a GPU: {_GPU_FIX}"
    )
    try:
        found = jax.default_backend()
    # JAX fails an assertion if it is told to use CUDA alone and the machine has no NVIDIA device.
    except (RuntimeError, AssertionError) as error:
        raise CrlError(missing if platforms else f"JAX cannot start: {error}") from error
    if found == "cpu" and platforms.split(",")[0] not in ("", "cpu"):
        raise CrlError(missing)


def check_device() -> None:
    """Refuse to train without a GPU in a Slurm job that has one, unless JAX_PLATFORMS names the platform."""
    check_platforms()
    if jax.config.jax_platforms or not (variable := _slurm_gpu_variable()):
        return
    try:
        require_gpu(f"this Slurm job asked for a GPU ({variable}={os.environ[variable]})")
    except CrlError as error:
        raise CrlError(f"{error} To train on the CPU on purpose, set JAX_PLATFORMS=cpu.") from None


def describe_devices(count: int) -> str:
    """Name the `count` devices that a run trains on, as in "the CPU" or "2 devices (NVIDIA H100)"."""
    kind = jax.local_devices()[0].device_kind
    if count > 1:
        return f"{count} devices ({kind})"
    return "the CPU" if kind == "cpu" else kind


def _slurm_gpu_variable() -> str | None:
    given = [name for name in _SLURM_GPU_IDS if os.environ.get(name)]
    given += [name for name in _SLURM_GPU_COUNTS if os.environ.get(name, "").split(":")[-1] not in ("", "0")]
    return given[0] if given else None
