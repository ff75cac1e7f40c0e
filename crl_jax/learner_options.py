"""The options that learners share."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from crl_jax.names import canonical, unknown_name
from crl_jax.networks.torsos import BUILT_IN, NETWORKS
from crl_jax.options import AnySpelling, Count, Options, Share, Traced, Width

LearningRate = Annotated[float, Field(gt=0, le=1), Traced]
GradientNorm = Annotated[float, Field(gt=0, le=1e30), Traced]
LossCost = Annotated[float, Field(ge=0, le=1e6), Traced]
Channels = Annotated[tuple[Width, ...], Field(max_length=6)]


def _network_name(value: Any) -> str:
    name = canonical(str(value))
    if name == "dense":
        return "mlp"
    if name not in BUILT_IN and name not in NETWORKS:
        own = ". For your own, add --plugin FILE.py"
        raise ValueError(unknown_name("network", name, [*BUILT_IN, *NETWORKS]) + own)
    return name


def _memory_name(value: Any) -> Any:
    return "none" if value is None or value is False else canonical(str(value))


class CommonOptions(Options):
    """The options that every learner has."""

    learning_rate: LearningRate = 5e-5
    """The size of the optimiser's steps."""
    discount: Annotated[Share, Traced] = 0.99
    """The discount γ for each step of the environment."""
    bootstrap_timeouts: bool = True
    """Value an episode that a time limit cut by its final observation. If false, a time-out is terminal."""
    scale_observations: bool = True
    """Bring large observations to a moderate size, by a scale that random play measures before training."""
    scale_rewards: bool = True
    """Divide large rewards by their typical size. Reported returns stay raw."""
    blue_screen: bool = False
    """Black out a colour screen's blue background. This is an aid for Bigfish on a small budget."""
    network: Annotated[str, BeforeValidator(_network_name)] = "auto"
    """The torso: `auto`, `mlp` (or `dense`), `conv`, `grid`, `strided`, `residual`, or a plugin's name."""
    channels: Channels = (32, 64, 64)
    """The width of each convolution, or of each residual stage."""
    memory: Annotated[Literal["none", "gru"], BeforeValidator(_memory_name), AnySpelling] = "none"
    """A recurrent layer after the torso. Its state is cleared when an episode ends."""
    memory_size: Width = 128
    """The number of units in the recurrent layer."""


class LearnerOptions(CommonOptions):
    """The options of a learner whose built-in torsos end in an MLP. A new learner's options extend these."""

    environments: Annotated[Count, Field(ge=1, le=4096)] = 8
    """How many environments each seed steps side by side."""
    hidden_sizes: Annotated[tuple[Width, ...], Field(max_length=8)] = (1024, 1024)
    """The width of each dense layer. On images, they follow the convolutions."""
