"""What DQN keeps of one seed."""

from flax import struct
from jax import Array

from cde_jax.actors import Actors
from cde_jax.expansion import Decision
from cde_jax.member import Member
from cde_jax.replay import Replay
from cde_jax.roster import Roster
from crl_jax.scales import Scales
from crl_jax.wrapper_statistics import StatisticsTables


class DqnState(struct.PyTreeNode):
    """One seed's whole state.

    Attributes:
        members: The Q-networks, stacked. Without an `Expansion` there is one.
        rounds: Rounds since the start of the run.
        task_rounds: Those of them that were in the current task.
        credit: Transitions that are stored, and that no update has been made for yet.
    """

    key: Array
    hyper: dict[str, Array]
    members: Member
    roster: Roster
    decision: Decision
    replay: Replay
    actors: Actors
    rounds: Array
    task_rounds: Array
    credit: Array
    scales: Scales = Scales()
    wrapper_statistics: StatisticsTables | None = None
