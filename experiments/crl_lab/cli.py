"""The `crl` command's arguments. The work is in `commands`, imported late so that help needs no JAX."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro
from tyro.conf import Positional, UseAppendAction, arg

from crl_lab.errors import CrlError


def list_() -> None:
    """Show the presets, methods, environments and scales."""
    _run("list_names")


def train(
    source: Annotated[Positional[str], arg(metavar="PRESET|FILE.yaml")],
    method: Annotated[str | None, arg(metavar="NAME")] = None,
    scale: Annotated[str | None, arg(metavar="smoke|cpu|paper")] = None,
    seeds: Annotated[str | None, arg(metavar="N")] = None,
    first_seed: Annotated[str | None, arg(metavar="S")] = None,
    out: Annotated[str | None, arg(metavar="DIR")] = None,
    set: Annotated[UseAppendAction[tuple[tuple[str, ...], ...]], arg(metavar="KEY=VALUE [...]")] = (),
    checkpoint_seconds: float = 30.0,
) -> None:
    """Train a method on a task sequence. The same command resumes an interrupted run.

    Args:
        source: A preset from `crl list`, or a YAML file.
        method: A method from `crl list`. By default, the preset's or the file's.
        scale: Network sizes and budgets. By default, cpu.
        seeds: How many seeds to train side by side. By default, 1.
        first_seed: The first of those consecutive seeds. By default, 0.
        out: The run directory. By default, runs/NAME-METHOD-SCALE.
        set: Options to change, such as learner.batch_size=64 or env.size=8.
        checkpoint_seconds: The time between checkpoints within a task.
    """
    assignments = [assignment for group in set for assignment in group]
    choices = {"method": method, "scale": scale, "seeds": seeds, "first_seed": first_seed}
    _run("train_run", source, choices, assignments, out, checkpoint_seconds)


def eval_(
    run: Annotated[Positional[Path], arg(metavar="RUN_DIR")],
    episodes: Annotated[int | None, arg(metavar="N")] = None,
    after_task: Annotated[int | None, arg(metavar="TASK")] = None,
    json: bool = False,
) -> None:
    """Restore a run's policies and evaluate them greedily on every task.

    Args:
        run: A directory that `crl train` wrote.
        episodes: Episodes per seed and task. By default, as many as the run used.
        after_task: Use the checkpoint from the end of this task, counted from 0, not the newest.
        json: Print JSON, with a value per seed.
    """
    _run("evaluate_run", run, episodes, after_task, json)


def report(
    runs: Annotated[Positional[list[Path]], arg(metavar="RUN_DIR [...]")],
    out: Annotated[Path, arg(metavar="DIR")] = Path("report"),
    averaging: Literal["pairs", "tasks"] = "pairs",
) -> None:
    """Print the metrics of finished runs, and write tables, figures and one HTML page.

    Args:
        runs: Run directories, or folders that hold some.
        out: The report's folder.
        averaging: pairs follows the AACL paper's tables, and tasks its Eq. 8 and 9.
    """
    _run("report_runs", runs, out, averaging)


def bench(
    name: Annotated[Positional[str], arg(metavar="NAME")],
    method: Annotated[str, arg(metavar="NAME")] = "ft",
    scale: Annotated[str, arg(metavar="smoke|cpu|paper")] = "paper",
    seconds: float = 60.0,
    json: bool = False,
) -> None:
    """Measure training speed and memory, beside a peer and this machine's limit.

    Args:
        name: The benchmark: minigrid.
        method: The method to time.
        scale: The network and batch to time.
        seconds: About how long to measure for, compilation and the peer apart.
        json: Print JSON.
    """
    _run("run_benchmark", name, method, scale, seconds, json)


def _run(command: str, *arguments: Any) -> None:
    getattr(import_module("crl_lab.commands"), command)(*arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    commands: dict[str, Callable[..., None]] = {
        "list": list_,
        "train": train,
        "eval": eval_,
        "report": report,
        "bench": bench,
    }
    try:
        tyro.extras.subcommand_cli_from_dict(
            commands,
            prog="crl",
            description="Continual reinforcement learning in JAX.",
            args=list(sys.argv[1:] if arguments is None else arguments) or ["--help"],
            config=(tyro.conf.FlagCreatePairsOff,),
        )
        sys.stdout.flush()
    except CrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the last flush fails again.
        sys.exit(1)
