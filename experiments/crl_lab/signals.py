"""Requests to stop: Ctrl-C, and what a scheduler sends before it ends a job."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

SCHEDULERS_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_SECONDS_UNTIL_ASKING_AGAIN = 0.5


class Stopped(KeyboardInterrupt):
    """The `KeyboardInterrupt` that a scheduler's signal raises, with that `signal`."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle these signals inside the block. Ignored ones stay ignored, and only the main thread has any."""
    in_main = threading.current_thread() is threading.main_thread()
    heard = [
        number for number in numbers if in_main and signal.getsignal(number) not in (signal.SIG_IGN, None)
    ]
    previous = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def raising_stopped() -> Iterator[None]:
    """Raise `Stopped` inside the block when a scheduler's signal arrives.

    Signals that arrive while that exception unwinds are dropped, since Slurm sends several.
    """
    alarms = ExitStack()

    def stop(number: int, _: Any) -> None:
        if _is_stopping(sys.exception()):
            return
        # Python discards what is raised within a collector's callback, and JAX has one. So ask again.
        alarms.enter_context(_handling([signal.SIGALRM], lambda *_: signal.raise_signal(number)))
        alarms.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_UNTIL_ASKING_AGAIN)
        raise Stopped(number)

    with _handling(SCHEDULERS_SIGNALS, stop), alarms:
        yield


def _is_stopping(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Stopped) or _is_stopping(error.__context__))


@contextmanager
def postponing_stops() -> Iterator[list[int]]:
    """Hold back requests to stop until the block ends, and provide the list of those received so far.

    The first is then raised again, and takes its usual course. A second Ctrl-C is not held back.
    """
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        if not received:
            hint = " Ctrl-C again stops without saving." * (number == signal.SIGINT)
            with suppress(OSError):  # Unlike `print`, this is safe in the middle of another write.
                os.write(2, f"\nSaving before stopping.{hint}\n".encode())
        received.append(number)

    try:
        with _handling((signal.SIGINT, *SCHEDULERS_SIGNALS), note):
            yield received
    except Exception as error:
        if received:  # A sweep would pass over the failure, and start its next run.
            print(f"error: {error}", file=sys.stderr)
            signal.raise_signal(received[0])
        raise
    if received:
        signal.raise_signal(received[0])
