"""Tables, figures and a page from finished runs."""

import lazy_loader

# The modules in __init__.pyi are imported on first use,
# so that a command waits for matplotlib and pandas only if it needs them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
