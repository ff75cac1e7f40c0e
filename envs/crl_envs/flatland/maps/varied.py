"""Sparse maps that differ in everything, so that an agent holds up on others' scenarios."""

from dataclasses import dataclass

import numpy as np

from crl_envs.flatland.maps.sparse import Sparse
from crl_envs.flatland.scenario import Map, Scenario, Traffic

_SMALLEST_SIDE = 26


@dataclass(frozen=True, kw_only=True)
class Varied(Sparse):
    """A family of sparse maps in which each option is an upper bound.

    A map has any size and number of rails up to those. A scenario has from half to all of the trains, any
    share of the malfunction rate, and one to four of the speeds.
    """

    def draw_map(self, rng: np.random.Generator) -> Map:
        """Draw a size and numbers of cities and rails, and then a sparse map with those."""

        def up_to(most: int, least: int) -> int:
            return int(rng.integers(min(least, most), most + 1))

        layout = {
            "width": up_to(self.width, _SMALLEST_SIDE),
            "height": up_to(self.height, _SMALLEST_SIDE),
            "cities": up_to(self.cities, 2),
            "rails_between_cities": up_to(self.rails_between_cities, 1),
            "rail_pairs_in_city": up_to(self.rail_pairs_in_city, 1),
        }
        return Sparse(self.train_count, **layout).draw_map(rng)  # type: ignore[arg-type]

    def draw_on(self, network: Map, rng: np.random.Generator) -> Scenario:
        """Draw a number of trains, their speeds and a rate of breakdowns, and then a scenario with those."""
        trains = int(rng.integers((self.train_count + 1) // 2, self.train_count + 1))
        speeds = tuple(rng.choice(self.speeds, rng.integers(1, 5)).tolist())
        malfunctions = self.malfunctions._replace(rate=self.malfunctions.rate * rng.random() ** 2)
        return Traffic(trains, speeds, malfunctions).draw_on(network, rng)
