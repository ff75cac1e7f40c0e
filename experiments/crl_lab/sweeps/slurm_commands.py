"""Running Slurm's commands, which a busy controller often fails to answer."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

# The seconds between attempts. They add up to five minutes, which outlasts a restart of the controller.
PAUSES: Sequence[float] = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
# An error that is not known to pass is probably permanent, so it gets only this many more attempts.
_RETRIES_OF_OTHER_ERRORS = 3
_SECONDS_FOR_AN_ANSWER = 300
# How Slurm words a request or a reply that was lost.
_NO_ANSWER = re.compile(
    r"timed out|unable to contact|zero bytes|communication \w+ failure|connection (refused|reset)"
    r"|unexpected m|standby mode|temporarily|transport endpoint",
    re.IGNORECASE,
)

Result = TypeVar("Result")


class SlurmError(Exception):
    """A command failed. The message is Slurm's own."""


class NoAnswerError(SlurmError):
    """The controller did not answer, so it may or may not have done what was asked."""


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> str:
    """Run a command once, and return its output."""
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_FOR_AN_ANSWER,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{command[0]} gave no answer in {_SECONDS_FOR_AN_ANSWER} s") from None
    if done.returncode:
        message = done.stderr.strip() or f"{command[0]} ended with status {done.returncode}"
        raise (NoAnswerError if done.returncode < 0 or _NO_ANSWER.search(message) else SlurmError)(message)
    return done.stdout


def retrying(attempt: Callable[[], Result]) -> Result:
    """Call `attempt`, which must be safe to repeat, until it raises no `SlurmError` or the pauses end."""
    other_errors = 0
    for pause in PAUSES:
        try:
            return attempt()
        except SlurmError as error:
            other_errors += not isinstance(error, NoAnswerError)
            if other_errors > _RETRIES_OF_OTHER_ERRORS:
                raise
            print(f"warning: {error}\nAsking Slurm again in {pause:g} s.", file=sys.stderr)
            time.sleep(pause)
    return attempt()


def squeue(*arguments: str) -> list[str]:
    """Return the lines that squeue prints, with hidden partitions and without the user's own filters."""
    return run_command(["squeue", "--all", "--noheader", *arguments], _query_environment()).splitlines()


def scontrol(*arguments: str) -> None:
    """Run scontrol, without the user's own settings for it."""
    run_command(["scontrol", *arguments], _query_environment())


def _query_environment() -> dict[str, str]:
    environment = {name: x for name, x in os.environ.items() if not name.startswith(("SQUEUE_", "SCONTROL_"))}
    if clusters := environment.get("SBATCH_CLUSTERS"):  # The jobs go there, and only sbatch reads that name.
        environment["SLURM_CLUSTERS"] = clusters
    return environment
