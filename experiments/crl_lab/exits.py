"""How a command ends: with a message and a status, never a traceback for what a user can mend."""

import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from crl_lab.errors import CrlError
from crl_lab.signals import Stopped, raising_stopped

RESUME_HINT = " Run the same command again to resume."


@contextmanager
def as_command(hint: str = "") -> Iterator[None]:
    """Turn errors and interruptions into a message and an exit status, as a command should.

    Args:
        hint: Text to show after an interruption, such as how to resume.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A job's locale may have no ±.
    try:
        with raising_stopped():
            yield
        sys.stdout.flush()
    except CrlError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as stop:
        print(f"\nInterrupted.{hint}", file=sys.stderr)
        sys.exit(128 + (stop.signal if isinstance(stop, Stopped) else signal.SIGINT))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the last flush fails again.
        sys.exit(1)
