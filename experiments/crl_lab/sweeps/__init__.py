"""Sweeps: many runs from one file, here or on a cluster."""

import lazy_loader

# The modules in __init__.pyi are imported on first use,
# so that a Slurm job is ready for signals before it imports JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
