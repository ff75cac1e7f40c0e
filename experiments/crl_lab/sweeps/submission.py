"""The file that carries one call of sbatch's work to its jobs, and that decides whether they may do it.

When sbatch gets no answer, Slurm may still queue the jobs, at once or later. So the file starts out
*unconfirmed*. Whoever first learns the jobs' id, be it the submitter or a job, renames the file to hold that
id. Before the same runs are submitted again, an unconfirmed file is deleted, and a job that turns up after
that has nothing to do. Only one of the rename and the deletion can succeed.
"""

import pickle
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

PREFIX = "submission-"
_UNCONFIRMED = "unconfirmed"


class Submission(NamedTuple):
    """One call of sbatch, whose files are in `folder` and begin with its `name`."""

    folder: Path
    name: str

    @classmethod
    def create(cls, folder: Path, work: Any) -> "Submission":
        """Write `work` to a new, unconfirmed submission in `folder`."""
        submission = cls(folder.absolute(), PREFIX + secrets.token_hex(8))
        folder.mkdir(parents=True, exist_ok=True)
        submission._file(_UNCONFIRMED).write_bytes(pickle.dumps(work))
        return submission

    @property
    def script(self) -> Path:
        """The path of the script that the jobs run."""
        return self.folder / f"{self.name}.sh"

    @property
    def job_id(self) -> str | None:
        """Slurm's id for the job or the array, once that is confirmed."""
        ids = (path.name.split(".")[1] for path in self.folder.glob(f"{self.name}.*.pkl"))
        return next((found for found in ids if found != _UNCONFIRMED), None)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the work is still there, and no job is known to have it."""
        return self._file(_UNCONFIRMED).exists()

    def confirm(self, job_id: str) -> bool:
        """Give the work to that job or array unless it was withdrawn, and return whether the job has it."""
        with suppress(FileNotFoundError):
            self._file(_UNCONFIRMED).rename(self._file(job_id))
        return self._file(job_id).exists()

    def withdraw(self) -> None:
        """Take the work back, unless it has been confirmed."""
        self._file(_UNCONFIRMED).unlink(missing_ok=True)

    def read(self, job_id: str) -> Any:
        """Return the work, which must have been confirmed for that job or array."""
        return pickle.loads(self._file(job_id).read_bytes())

    def _file(self, owner: str) -> Path:
        return self.folder / f"{self.name}.{owner}.pkl"
