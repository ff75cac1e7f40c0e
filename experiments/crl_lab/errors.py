"""The one error that users are expected to meet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CrlError(Exception):
    """An error that the user can mend, such as bad input or an unusable file.

    Its message names the cause and the fix. The `crl` command prints it without a traceback.
    """


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Report a failed write under `folder` as a `CrlError`."""
    try:
        yield
    except OSError as error:
        raise CrlError(
            f"cannot write to {folder}: {error.strerror or error}. "
            "Check its permissions and free space and run this again, or choose another folder with --out."
        ) from error
