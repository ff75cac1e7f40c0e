"""A worker process: it holds simulators, and answers one batch of requests at a time."""

import fcntl
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import Any, cast

from crl_envs.host.simulator import CLOSING_SECONDS, HostError, Outputs, Simulator

_SECONDS_FOR_A_STEP = 1


class Server:
    """Answers the parent's requests, and lets the simulators prepare in between.

    A request interrupts the preparation by a signal, and is answered at once.

    A thread would not do: it would share the interpreter with the request, and slow it to half speed.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._channel = socket.socket(fileno=descriptor).makefile("rwb")
        self._simulators: dict[int, Simulator] = {}
        self._interruptible = False
        self._busy = threading.Lock()
        signal.signal(signal.SIGIO, self._interrupt)
        fcntl.fcntl(descriptor, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)

    def serve(self) -> None:
        """Answer requests until the parent goes away."""
        while True:
            waiting = next((one for one in self._simulators.values() if one.can_prepare), None)
            if waiting is None:
                self._answer_batch()
                continue
            self._interruptible = True
            self._interrupt()  # A request may have come already.
            with suppress(Exception):  # The step that needs the work will meet the same error, and report it.
                waiting.prepare()
            self._interruptible = False

    def _interrupt(self, *_: Any) -> None:
        while self._interruptible and self._has_request():
            self._interruptible = False
            if self._has_request():  # Another signal may have got in just before, and taken it.
                self._answer_batch()
            self._interruptible = True

    def _has_request(self) -> bool:
        return bool(select.select([self._descriptor], [], [], 0)[0])

    def _answer_batch(self) -> None:
        try:
            while not (requests := pickle.load(self._channel)):
                pass  # An empty batch asks for a pause, and gets no reply.
            with self._busy:
                replies = self._replies(requests)
            pickle.dump(replies, self._channel, pickle.HIGHEST_PROTOCOL)
            self._channel.flush()
        except (EOFError, ConnectionError):  # The parent has gone, or is done with us.
            self._end()
        except BaseException:  # It must not surface inside a simulator's preparation, which could catch it.
            traceback.print_exc()
            os._exit(1)

    def _replies(self, requests: list[tuple[Any, ...]]) -> list[Outputs] | HostError:
        try:
            return [self._answer(*request) for request in requests]
        except HostError as error:
            return error
        except Exception:
            return HostError(f"a simulator failed:\n{traceback.format_exc(limit=-4)}")

    def _answer(self, verb: str, number: int, *arguments: Any) -> Outputs:
        if verb == "step":
            return self._simulators[number].step(*arguments)
        if verb == "close":
            _close(self._simulators.pop(number))
            return ()
        if verb == "read":
            return cast(Any, self._simulators[number]).read()
        setup, seed = arguments
        self._simulators[number], outputs = setup.start(seed)
        return outputs

    def end_with_parent(self, lifeline: int) -> None:
        """Wait for the lifeline to close, which it does however the parent ends, and then end this process.

        Simulators are closed on the thread that made them, unless that is stuck in a step.
        """
        select.select([lifeline], [], [])
        threading.Timer(CLOSING_SECONDS, os._exit, [0]).start()
        time.sleep(_SECONDS_FOR_A_STEP)
        if self._busy.locked():
            self._end()

    def _end(self) -> None:
        while self._simulators:
            try:
                _close(self._simulators.popitem()[1])
            except Exception:  # The others must still be closed.
                traceback.print_exc()
        sys.stdout.flush()
        os._exit(0)


def _close(simulator: Simulator) -> None:
    if hasattr(simulator, "close"):
        simulator.close()


if __name__ == "__main__":
    channel_descriptor, lifeline_descriptor = map(int, sys.argv[1:])
    # A scheduler signals all of a job's processes, and the parent needs its workers until it has saved.
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    server = Server(channel_descriptor)
    threading.Thread(target=server.end_with_parent, args=[lifeline_descriptor], daemon=True).start()
    server.serve()
