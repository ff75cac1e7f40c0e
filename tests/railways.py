"""Scenarios for the Flatland tests."""

from fractions import Fraction
from pathlib import Path

import env_data
import numpy as np

from crl_envs.flatland.host.episode import Episode
from crl_envs.flatland.options import MapOptions
from crl_envs.flatland.rail import EAST, Rail, track
from crl_envs.flatland.scenario import Malfunctions, Scenario, Train

SAMPLES = Path(env_data.__path__[0])
MAPS = {
    "pathfinding": {"kind": "pathfinding", "size": 6, "trains": 3},
    "malfunction": {"kind": "malfunction", "trains": 5, "malfunction_duration": [2, 9]},
    "deadlock": {"kind": "deadlock", "trains": 8},
    "sparse": {"kind": "sparse", "width": 30, "height": 28, "trains": 6, "malfunction_rate": 0.02},
    "corridor": {"kind": "corridor", "malfunction_rate": 0.02},
}


def draw(options, seed=0):
    return MapOptions.model_validate(options).build().draw(np.random.default_rng(seed))


def start(scenario, seed=0):
    return Episode(scenario, np.random.default_rng(seed))


def train(start, target, heading=EAST, speed=1, departure=0, arrival=1000):
    return Train((0, start), heading, (0, target), Fraction(speed), departure, arrival)


def single_track(length, *trains, limit=40, malfunctions=()):
    grid = np.array([[track("E"), *[track("EW")] * (length - 2), track("W")]], np.uint16)
    return Scenario(Rail(grid), trains, limit, Malfunctions(*malfunctions))


def on(**options):
    return {"env": {"map": options}}


RUN = {
    "env": "flatland",
    "method": "cde",
    "scale": "smoke",
    "seeds": 2,
    "tasks": [
        {"stages": [on(kind="pathfinding", size=3), on(kind="pathfinding", size=4)]},
        {"stages": [on(kind="deadlock", width=8, lanes=2, trains=2, speeds=[1, "1/2"])]},
    ],
    "evaluation": {
        "episodes": 4,
        "tasks": [on(kind="malfunction", trains=3, speeds=[1], malfunction_rate=0)],
    },
    "learner": {"learning_rate": 0.01, "exploration_decay": 0.002},
}
