"""DQN's options."""

from typing import Annotated, Literal

from pydantic import Field

from crl_jax.learner_options import LearnerOptions
from crl_jax.options import AnySpelling, Count, Share, Traced

Activation = Literal["rational", "rational-eq3", "relu", "leaky-relu", "crelu"]


class DqnOptions(LearnerOptions):
    """DQN's options. The defaults are the CDE paper's."""

    target_rate: Annotated[float, Field(gt=0, le=1), Traced] = 1e-3
    """How far the target network moves towards the trained one after each gradient step."""
    exploration_decay: Annotated[Share, Traced] = 5e-6
    """After n steps, ε is (1 + this)^−n. The default gives 0.2 after 320,000 steps."""
    exploration_floor: Annotated[Share, Traced] = 0.0
    """The least ε."""
    restart_exploration: bool = False
    """ε starts from 1 again at each task. If false, it goes on falling through the whole sequence."""
    anneal: bool = False
    """The learning rate falls linearly to 0 over each task."""

    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 128
    """How many replayed transitions each gradient step learns from."""
    transitions_per_update: Annotated[Count, Field(ge=1, le=65_536)] = 8
    """How many new transitions are collected for each gradient step."""
    updates_per_round: Annotated[Count, Field(ge=1, le=1024)] = 25
    """How many gradient steps follow each other, once the transitions for them are collected."""
    replay_capacity: Annotated[Count, Field(ge=1, le=1_000_000_000)] = 1_000_000
    """The most transitions in the replay. It gets no more room than training can fill."""
    keep_replay: bool = False
    """The replay keeps its transitions from task to task. If false, it is emptied after each task."""
    fisher: Annotated[Literal["softmax", "legal", "taken"], AnySpelling] = "softmax"
    """A Fisher information covers the Q-values' `softmax`, all the `legal` ones, or only the one `taken`."""

    double: bool = False
    """The trained network picks the next action, and the target network values it."""
    n_step: Annotated[Count, Field(ge=1, le=32)] = 1
    """A target sums the rewards of this many of the agent's transitions, as far as its episode has got."""
    activation: Annotated[Activation, AnySpelling] = "rational"
    """The activation. `rational` is the paper's Eq. 3 without its poles. Convolutions get ReLUs for both."""
    dueling: bool = False
    """Q is a state's value plus centred advantages."""
    layer_norm: bool = False
    """Each dense layer is standardised before its activation."""
