"""The optional dependencies, and how to get them."""

from importlib.util import find_spec

_MODULES = {
    "bench": ("stable_baselines3", "minigrid"),
    "flatland": ("flatland", "flatland_baselines"),
    "gymnax": ("gymnax",),
    "pixels": ("envpool",),
    "tsne": ("sklearn",),
}


def is_installed(extra: str) -> bool:
    """Return whether the packages of an extra, such as "pixels", can be imported."""
    return all(find_spec(module) for module in _MODULES[extra])


def install_hint(extra: str) -> str:
    """Return the sentence that tells a user how to install an extra."""
    return f"In a clone, install it with: pip install '.[{extra}]'"
