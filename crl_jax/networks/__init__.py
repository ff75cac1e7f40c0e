"""The parts of networks: torsos, memory and heads, and the `Network` that joins them."""

from crl_jax.networks.heads import ActorCriticHead, PolicyHead, QHead, ValueHead
from crl_jax.networks.network import ActorAndCritic, Network
from crl_jax.networks.torsos import NETWORKS, ConvTorso, Mlp

__all__ = [
    "NETWORKS",
    "ActorAndCritic",
    "ActorCriticHead",
    "ConvTorso",
    "Mlp",
    "Network",
    "PolicyHead",
    "QHead",
    "ValueHead",
]
