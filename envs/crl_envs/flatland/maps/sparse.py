"""Random networks of cities, from flatland-rl's sparse rail generator."""

import warnings
from dataclasses import dataclass

import numpy as np

from crl_envs.extras import install_hint, is_installed
from crl_envs.flatland.rail import Rail
from crl_envs.flatland.scenario import City, Map, NoScenarioError, Traffic, lines_between

_ATTEMPTS = 20


@dataclass(frozen=True, kw_only=True)
class Sparse(Traffic):
    """The family of Flatland's sparse maps. `cities` and the numbers of rails are upper bounds."""

    width: int
    height: int
    cities: int
    rails_between_cities: int
    rail_pairs_in_city: int

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Draw a network whose stations are connected. This needs flatland-rl."""
        if not is_installed("flatland"):
            raise NoScenarioError(f"making sparse maps needs flatland-rl. {install_hint('flatland')}")
        for _ in range(_ATTEMPTS):
            try:
                network = self._draw_network(rng)
                lines_between(*network, self.train_count, rng)  # Its stations may not be connected.
                return network
            except ValueError as error:
                cause = error
        raise NoScenarioError(
            f"no sparse map of {self.width}×{self.height} cells could be made ({cause}). "
            "Raise its width and height, or lower rail_pairs_in_city."
        )

    def _draw_network(self, rng: np.random.Generator) -> Map:
        from flatland.envs.rail_generators import SparseRailGen

        generator = SparseRailGen(
            max_num_cities=self.cities,
            max_rails_between_cities=self.rails_between_cities,
            max_rail_pairs_in_city=self.rail_pairs_in_city,
        )
        with warnings.catch_warnings(action="ignore"):  # It warns whenever fewer cities fit.
            network, extras = generator.generate(
                self.width, self.height, self.train_count, 0, np.random.RandomState(rng.integers(2**32))
            )
        hints = extras["agents_hints"]
        cities = [
            City([(int(row), int(column)) for (row, column), _ in stations], int(axis))
            for stations, axis in zip(hints["train_stations"], hints["city_orientations"], strict=True)
        ]
        return Map(Rail(network.grid), cities)
