"""Environments that follow the contract in `crl_jax.environment`."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that the bridge's workers do not each load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
