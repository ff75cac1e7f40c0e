"""Train, restore and report continual-learning runs. The `crl` command is a thin layer over these names."""

import sys

import lazy_loader

__version__ = "0.6.0"

if sys.platform == "win32":
    _refusal = ImportError("crl-jax does not run on Windows itself, so install and run it in WSL 2.")
    _usual_hook = sys.excepthook
    # The `crl` command imports this package before any of its own code runs, and must show no traceback.
    sys.excepthook = lambda kind, error, trace: (
        print(f"error: {error}", file=sys.stderr) if error is _refusal else _usual_hook(kind, error, trace)
    )
    raise _refusal

# The names in __init__.pyi are imported on first use, so that `crl --help` does not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
