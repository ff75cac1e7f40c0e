"""From a learner's options to its network."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict

from crl_jax.environment import EnvSpec
from crl_jax.learner_options import CommonOptions
from crl_jax.networks.memory import Gru
from crl_jax.networks.network import Network
from crl_jax.networks.torsos import NETWORKS, ConvTorso, Mlp, make_once
from crl_jax.screens import Preprocessing, check_colour_screen

_OF_BUILT_IN_TORSOS = [
    "channels",
    "hidden_size",
    "hidden_sizes",
    "activation",
    "layer_norm",
    "normalise",
    "precision",
]


def is_built_in(torso: nn.Module) -> bool:
    """Whether the torso is one of ours, whose shape the learner's options decide."""
    return isinstance(torso, Mlp | ConvTorso)


def named_torso(name: str) -> nn.Module | None:
    """Return the user's torso of that name, or None if the name is a built-in one."""
    return make_once(NETWORKS[name]) if name in NETWORKS else None


def build_network(
    spec: EnvSpec,
    options: CommonOptions,
    torso: Any,
    head: nn.Module,
    divisor: float = 1.0,
    feedback_size: int = 0,
) -> Network:
    """Join a torso and a head with the memory that `options` ask for, or say why they do not fit `spec`."""
    if options.blue_screen:
        check_colour_screen(spec.observation_shape)
    # An MLP's screens go through the scale of observations, which also takes off their mean.
    preprocessing = None if isinstance(torso, Mlp) else Preprocessing(divisor, options.blue_screen)
    if options.blue_screen and not (preprocessing or options.scale_observations):
        raise ValueError("for an MLP, blue_screen is a part of scale_observations; turn both on, or both off")
    if not isinstance(torso, nn.Module):
        raise ValueError(
            f"a torso must be a flax.linen module, and this is a {type(torso).__name__}. "
            "Wrap an NNX module with flax.nnx.bridge.to_linen"
        )
    memory = Gru(options.memory_size) if options.memory == "gru" else None
    network = Network(
        spec.observation_shape, torso, head, memory, preprocessing, feedback_size, bool(spec.agents)
    )
    if not is_built_in(torso):
        # An odd size, so that a torso which loses the batch's axis is not right by chance.
        batch = jnp.zeros((3, *spec.observation_shape))
        try:
            jax.eval_shape(network, network.shapes, batch, network.initial_carry((3,)))
        except Exception as error:
            raise ValueError(
                f"the torso {type(torso).__name__} fails on a batch of observations, each of shape "
                f"{spec.observation_shape}: {type(error).__name__}: {error}"
            ) from error
    return network


def statistics_layer(network: Any) -> str | None:
    """Name a layer with variables that are not parameters, such as batch normalisation's, if there is one."""
    if is_built_in(network.actor.torso):
        return None
    paths = flatten_dict(network.actor.shapes.get("collections", {}))
    return next(("/".join(path[1:-1] or path) for path in paths), None)


def why_idle(name: str, network: Network, options: CommonOptions) -> str | None:
    """Say why the option `name` can have no effect on this network, if that is so."""
    torso = network.torso
    if name in _OF_BUILT_IN_TORSOS and not is_built_in(torso):
        return "it shapes the built-in torsos, and this one is your own"
    # Otherwise the channels can decide whether convolutions fit an image, and so which torso `auto` picks.
    is_mlp = isinstance(torso, Mlp) or getattr(torso, "kind", "") == "mlp"
    if name == "channels" and is_mlp and (options.network == "mlp" or len(network.observation_shape) < 3):
        return "the network has no convolutions"
    if name in ("activation", "layer_norm") and isinstance(torso, Mlp) and not torso.hidden_sizes:
        return "the network has no hidden layer"
    if name == "memory_size" and network.memory is None:
        return "the network has no memory without learner.memory=gru"
    return None
