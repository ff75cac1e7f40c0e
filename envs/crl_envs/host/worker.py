"""A worker process: it holds simulators, and answers one batch of requests at a time."""

import os
import pickle
import select
import socket
import sys
import threading
import traceback
from typing import Any

from crl_envs.host.simulator import HostError, Outputs, Simulator


def serve(channel_descriptor: int, lifeline_descriptor: int) -> None:
    threading.Thread(target=_exit_with_parent, args=[lifeline_descriptor], daemon=True).start()
    channel = socket.socket(fileno=channel_descriptor).makefile("rwb")
    simulators: dict[int, Simulator] = {}

    def answer(verb: str, number: int, *arguments: Any) -> Outputs:
        if verb == "step":
            return simulators[number].step(*arguments)
        if verb == "close":
            del simulators[number]
            return ()
        setup, seed = arguments
        simulators[number], outputs = setup.start(seed)
        return outputs

    while channel.peek(1):
        reply: list[Outputs] | HostError
        try:
            reply = [answer(*request) for request in pickle.load(channel)]
        except HostError as error:
            reply = error
        except Exception:
            reply = HostError(f"a simulator failed:\n{traceback.format_exc(limit=-4)}")
        pickle.dump(reply, channel, pickle.HIGHEST_PROTOCOL)
        channel.flush()


def _exit_with_parent(lifeline: int) -> None:
    """Nothing is written to the lifeline. It closes however the parent ends, which we see even mid-step."""
    select.select([lifeline], [], [])
    os._exit(0)


if __name__ == "__main__":
    try:
        serve(*map(int, sys.argv[1:]))
    except ConnectionError:
        os._exit(0)
