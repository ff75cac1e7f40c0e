"""Showing how far a run is: a bar on a terminal, plain lines in a job's log."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from crl_lab.training.schedule import Chunk

SECONDS_BETWEEN_LINES = 10


class TrainingProgress:
    """The display of a run's progress, as a context manager.

    Its rate is over all seeds. It includes evaluation and saving, but not the first chunk, which compiles.
    """

    def __init__(self, step: int, last_step: int, seeds: int, tasks: int, visible: bool) -> None:
        self._last_step, self._seeds, self._tasks = last_step, seeds, tasks
        self._console = Console(stderr=True, quiet=not visible, markup=False, highlight=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=16),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            disable=not self._console.is_terminal,
        )
        self._row = self._bar.add_task("compiling", total=last_step, completed=step)
        self._first: tuple[float, int] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> "TrainingProgress":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, text: str) -> None:
        """Print a line above the progress bar."""
        self._console.print(text)

    def advance(self, chunk: Chunk) -> None:
        """Show that `chunk` has been trained."""
        now = time.monotonic()
        stage = f"  stage {chunk.stage}" * (chunk.stage > 0)
        status = (
            f"task {chunk.task}{f' of 0-{self._tasks - 1}' * (self._tasks > 1)}{stage}  step {chunk.step:,}"
        )
        if self._first is None:
            self._first = (now, chunk.step)
        else:
            rate = (chunk.step - self._first[1]) / (now - self._first[0])
            left = timedelta(seconds=round((self._last_step - chunk.step) / rate))
            status += f"  {rate * self._seeds:,.0f} steps/s  {left} left"
        self._bar.update(self._row, completed=chunk.step, description=status)
        if not self._console.is_terminal and (
            chunk.ends_task or now - self._last_line > SECONDS_BETWEEN_LINES
        ):
            self._last_line = now
            self.say(f"{chunk.step / self._last_step:4.0%}  {status}")
