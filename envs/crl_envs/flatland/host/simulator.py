"""Running flatland-rl in a worker, and turning its episodes into the arrays that cross the bridge."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from crl_envs.extras import install_hint, is_installed
from crl_envs.flatland.measures import MEASURES
from crl_envs.flatland.rail import ACTIONS
from crl_envs.flatland.scenario import NoScenarioError, ScenarioSource
from crl_envs.flatland.tree import FEATURES, NODES, TreeObserver
from crl_envs.host.simulator import HostError, Outputs

if TYPE_CHECKING:
    from crl_envs.flatland.host.episode import Episode

# A train's status is these columns, then a flag per action that is masked. Zeros, as in padding, mean ended.
REWARD, UNDERWAY, TRUNCATED, DECIDING, MASKED = range(5)
_LAYOUT, _BREAKDOWNS, _DRIVING = _PURPOSES = range(3)
_NO_TREES = np.zeros((0, NODES, FEATURES + 1), np.float32)


@dataclass(frozen=True)
class FlatlandSetup:
    """A `Setup` for flatland-rl. With a `reference`, that policy drives and no train is asked to act."""

    source: ScenarioSource
    action_mask: bool = True
    lateness_penalty: bool = False
    reference: str | None = None

    def start(self, seed: list[int]) -> tuple["Simulator", Outputs]:
        """Start a simulator, and return it with the outputs of its first step."""
        require_flatland()
        simulator = Simulator(self, seed)
        status = np.zeros((simulator.episode.scenario.train_count, MASKED + len(ACTIONS)), np.float32)
        status[:, UNDERWAY] = 1
        return simulator, (np.zeros(len(MEASURES), np.float32), status, _NO_TREES)


def require_flatland() -> None:
    """Raise a `HostError` with the install command if flatland-rl is missing."""
    if not is_installed("flatland"):
        raise HostError(f"Flatland needs flatland-rl. {install_hint('flatland')}")


class Episodes:
    """A seed's episodes, of which the next can be drawn ahead of time."""

    episode: "Episode"

    def __init__(self, source: ScenarioSource, reference: str | None, seed: list[int]) -> None:
        self._source, self._reference, self._seed, self._next = source, reference, seed, 0
        self._prepared: tuple[int, Episode | None] = (0, None)
        self._restarts = False
        self._begin_episode()

    @property
    def can_prepare(self) -> bool:
        """Whether the next episode will be needed and has not been drawn yet."""
        return self._restarts and self._prepared[0] != self._next

    def prepare(self) -> None:
        """Draw the next episode ahead of time."""
        number = self._next
        self._prepared = number, None
        self._prepared = number, self._draw_episode(number)

    def _begin_episode(self) -> None:
        from crl_envs.flatland.host.references import DRIVERS

        number, self._next = self._next, self._next + 1
        prepared = self._prepared[1] if self._prepared[0] == number else None
        self.episode = prepared or self._draw_episode(number)
        reference = self._reference
        self._driver = DRIVERS[reference](self.episode, self._rng(number, _DRIVING)) if reference else None

    def _draw_episode(self, number: int) -> "Episode":
        from crl_envs.flatland.host.episode import Episode

        try:
            scenario = self._source.draw(self._layout_rng(number))
        except NoScenarioError as error:
            raise HostError(str(error)) from None
        return Episode(scenario, self._rng(number, _BREAKDOWNS))

    def _layout_rng(self, episode: int) -> np.random.Generator:
        return self._rng(episode, _LAYOUT)

    def _rng(self, episode: int, purpose: int) -> np.random.Generator:
        key = len(_PURPOSES) * episode + purpose
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(key,)))


class Simulator(Episodes):
    """A `Simulator` that sends the measures, each train's status and each train's raw tree.

    No train decides at an episode's first step, so after an ending it can send the ended episode's trees.
    """

    def __init__(self, setup: FlatlandSetup, seed: list[int]) -> None:
        self._setup = setup
        super().__init__(setup.source, setup.reference, seed)

    def step(self, action: list[int], restart: bool) -> Outputs:
        """Step the trains, and begin a new episode if this one ends and `restart` is true."""
        self._restarts = restart
        episode, penalised = self.episode, self._setup.lateness_penalty
        rewards = episode.step(self._driver() if self._driver else episode.complete(action), penalised)
        status = np.zeros((len(rewards), MASKED + len(ACTIONS)), np.float32)
        status[:, REWARD], status[:, DECIDING] = rewards, False if self._driver else episode.deciding
        # The penalty at the time limit pays for the rest of the trip. Valuing that too would count it twice.
        underway = [not (view.arrived or (episode.over and penalised)) for view in episode.views]
        status[:, UNDERWAY] = underway
        observed = underway if episode.over else episode.deciding
        trees = _NO_TREES
        if any(observed) and not self._driver:
            self._observer.update(episode.views)
            trees = np.zeros((len(rewards), NODES, FEATURES + 1), np.float32)
            for train in np.flatnonzero(observed).tolist():
                trees[train] = self._observer.observe(train)
                if self._setup.action_mask:
                    status[train, MASKED:] = [not useful for useful in episode.useful_actions(train)]
        measures = np.zeros(0, np.float32)
        if episode.over:
            status[:, TRUNCATED] = underway
            measures = np.array([episode.measures()[name] for name in MEASURES], np.float32)
            if restart:
                self._begin_episode()
        return measures, status, trees

    def _begin_episode(self) -> None:
        super()._begin_episode()
        self._observer = TreeObserver(self.episode.scenario)
