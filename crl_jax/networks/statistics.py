"""A torso's variables that are not trained, such as batch normalisation's running statistics.

A learner keeps them apart from the parameters, so that no method penalises, perturbs or prunes them.
"""

from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict

_PLACES = ("collections",), ("actor", "collections"), ("critic", "collections")


def split(weights: Any) -> tuple[Any, Any]:
    """Return a network's parameters and its statistics, which are None if it has none."""
    flat = flatten_dict(weights, keep_empty_nodes=True)
    own = {path: x for path, x in flat.items() if path[:1] in _PLACES or path[:2] in _PLACES}
    if not own:
        return weights, None
    return unflatten_dict({path: x for path, x in flat.items() if path not in own}), unflatten_dict(own)


def join(params: Any, statistics: Any) -> Any:
    """Return the weights that `split` took apart."""
    if statistics is None:
        return params
    return unflatten_dict(flatten_dict(params, keep_empty_nodes=True) | flatten_dict(statistics))
