"""Training runs that share a program, in this process, in as many waves as memory needs."""

import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from crl_lab.errors import CrlError
from crl_lab.messages import notify, silent
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.storage.loading import is_finished
from crl_lab.sweeps.plan import Run
from crl_lab.training.driver import check_start, train_together
from crl_lab.training.experiment import Experiment
from crl_lab.training.hosting import hosting
from crl_lab.training.memory import check_memory, wave_rows
from crl_lab.training.resuming import open_run


def train_in_waves(runs: Sequence[Run], most_rows: int, checkpoint_seconds: float, progress: bool) -> None:
    """Train runs that share a program, with at most `most_rows` side by side.

    A run or a wave that fails is reported and passed over, so the caller must look at the runs afterwards.
    """
    by_step = defaultdict(list)
    for run in runs:
        with _passing_over_failure():
            if not is_finished(run.directory):
                by_step[Checkpoints(run.directory.checkpoints).newest_step()].append(run)
    if not by_step:
        return
    with _passing_over_failure():
        largest = min(most_rows, max(map(len, by_step.values())))
        experiment = Experiment(runs[0].config, notify if progress else silent, most_devices=largest)
        check_memory(experiment)
        branch = check_start(experiment, min(by_step))
        with hosting():
            experiment.check_environments()
            # With the rows of the first wave, which then reuses the traces.
            rows = wave_rows(experiment, len(by_step[max(by_step)]), most_rows, compiled=False)
            experiment.with_runs([experiment.config], rows).check_hooks()
        for _, same_step in sorted(by_step.items(), reverse=True):
            rows = wave_rows(experiment, len(same_step), most_rows)
            for first in range(0, len(same_step), rows):
                with _passing_over_failure(), hosting(), ExitStack() as held:
                    opened = []
                    for run in same_step[first : first + rows]:
                        with _passing_over_failure():
                            opened.append(
                                held.enter_context(
                                    open_run(run.directory, run.config, experiment, branch=branch)
                                )
                            )
                    train_together(experiment, opened, checkpoint_seconds, progress, rows, branch)


@contextmanager
def _passing_over_failure() -> Iterator[None]:
    try:
        yield
    except CrlError as error:
        notify(f"error: {error}")
    except Exception:  # A bug in one method must not cost the others their turn.
        notify(traceback.format_exc())
