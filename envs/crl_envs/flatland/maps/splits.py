"""Endless, numbered lists of scenarios for training and for evaluation, which have none in common."""

import hashlib
from dataclasses import dataclass, replace
from importlib import resources
from typing import get_args

import numpy as np

from crl_envs.flatland.files import archive
from crl_envs.flatland.rail import Rail
from crl_envs.flatland.scenario import Map, NoScenarioError, Scenario, Traffic
from crl_envs.split import Split

SCENARIOS_PER_MAP = 8
_ATTEMPTS = 200


@dataclass(frozen=True)
class ScenarioList:
    """The first `size` scenarios of a family's endless list for training or for evaluation.

    The scenarios depend only on `family` and `split`, so they are the same in every run.
    """

    family: Traffic
    split: Split
    size: int

    def __post_init__(self) -> None:
        if self.split not in get_args(Split) or self.size < 1:
            raise ValueError("the split should be training or evaluation, and the size at least 1")

    @property
    def maps(self) -> int:
        """The number of maps that the scenarios are drawn on."""
        return -(-self.size // SCENARIOS_PER_MAP)

    @property
    def file_name(self) -> str:
        """The name of the cache file. All sizes share it, since a short list is the start of a long one."""
        options = hashlib.sha256(repr(self.family).encode()).hexdigest()[:16]
        return f"{type(self.family).__name__.lower()}-{options}-{self.split}-v{archive.FORMAT_VERSION}.npz"

    def shipped(self) -> list[Scenario]:
        """Return as much of the endless list as comes ready-made with the package."""
        if not (path := resources.files(__package__) / "shipped" / self.file_name).is_file():
            return []
        with path.open("rb") as file:
            return archive.read_scenarios(file)

    def draw(self) -> list[Scenario]:
        """Return the scenarios, generating those that do not come with the package."""
        scenarios = self.shipped()
        for number in range(len(scenarios) // SCENARIOS_PER_MAP, self.maps):
            scenarios += self.draw_on_map(number)
        return scenarios[: self.size]

    def draw_on_map(self, number: int) -> list[Scenario]:
        """Generate the map with this number, and return the list's scenarios on it."""
        rng = np.random.default_rng([get_args(Split).index(self.split), number])
        network = self.family.draw_map(rng)
        rail = Rail(network.rail.grid)  # Without the distances that drawing leaves behind.
        return [replace(self._draw_one(network, rng), rail=rail) for _ in range(SCENARIOS_PER_MAP)]

    def _draw_one(self, network: Map, rng: np.random.Generator) -> Scenario:
        for _ in range(_ATTEMPTS):
            if split_of(scenario := self.family.draw_on(network, rng)) == self.split:
                return scenario
        raise NoScenarioError(
            f"{type(self.family).__name__} with these options has too few scenarios to keep training and "
            "evaluation apart. Use a larger map, more trains, or env.backend=host."
        )


def split_of(scenario: Scenario) -> Split:
    """Return the split that a scenario belongs to, whichever task draws it. A quarter are for evaluation."""
    return "evaluation" if fingerprint(scenario)[0] % 4 == 0 else "training"


def fingerprint(scenario: Scenario) -> bytes:
    """Hash a scenario's track, and its trains' lines, speeds and departures in any order.

    A lone train's departure changes none of its choices, and is left out.
    """
    several = scenario.train_count > 1
    numbers = [
        (
            *train.start,
            train.heading,
            *train.target,
            round(1e6 * float(train.speed)),
            train.earliest_departure * several,
        )
        for train in scenario.trains
    ]
    _, width, cells = scenario.rail.key
    return hashlib.sha256(cells + np.array([width, *np.ravel(sorted(numbers))], "<i8").tobytes()).digest()
