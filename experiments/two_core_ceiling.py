"""How much two cores of this machine give Flatland when nothing is exchanged: a bound for any bridge."""

import multiprocessing
import os
import time
from multiprocessing.connection import Connection

import numpy as np

from crl_envs import FlatlandOptions
from crl_envs.flatland.host.simulator import FlatlandSetup
from crl_envs.flatland.rail import ACTIONS

TURNS, STEPS_PER_TURN, SIMULATORS = 50, 25, 4


def play_turns(connection: Connection, core: int) -> None:
    """Every process plays the same episodes, a turn per request, and answers with the turn's seconds."""
    os.sched_setaffinity(0, [core])
    setup, rng = FlatlandSetup(FlatlandOptions().map.build()), np.random.default_rng(0)
    simulators = [setup.start([seed])[0] for seed in range(SIMULATORS)]
    while connection.recv():
        start = time.perf_counter()
        for simulator in simulators * STEPS_PER_TURN:
            simulator.step(rng.integers(len(ACTIONS), size=setup.source.train_count).tolist(), True)
        connection.send(time.perf_counter() - start)


def seconds_of_turn(connections: list[Connection]) -> float:
    for connection in connections:
        connection.send(True)
    return float(np.mean([connection.recv() for connection in connections]))


def main() -> None:
    cores, connections = sorted(os.sched_getaffinity(0)), []
    if len(cores) < 2:
        raise SystemExit("This needs two cores.")
    for core in (cores[0], *cores[:2]):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=play_turns, args=(theirs, core), daemon=True).start()
        connections.append(ours)
    turns = [(seconds_of_turn(connections[:1]), seconds_of_turn(connections[1:])) for _ in range(TURNS)]
    alone, together = np.sum(turns, axis=0)
    print(f"Two independent processes make {2 * alone / together:.2f} times the steps/s of one.")


if __name__ == "__main__":
    main()
