"""Train, restore and report continual-learning runs. The `crl` command is a thin layer over these names."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crl_lab.catalogue import ENVIRONMENTS, METHODS
    from crl_lab.config import Config
    from crl_lab.driver import train
    from crl_lab.errors import CrlError
    from crl_lab.plugins import load_plugin
    from crl_lab.pools import cached_scenarios
    from crl_lab.render.gif import render_gif
    from crl_lab.report.files import write_report
    from crl_lab.resolve import load_config
    from crl_lab.restore import export_policy, load_policy, load_run
    from crl_lab.results import load_results
    from crl_lab.studies.study import Study
    from crl_lab.sweeps.execution import sweep
    from crl_lab.sweeps.plan import load_sweep
    from crl_lab.sweeps.status import sweep_status

__version__ = "0.2.0"

if sys.platform == "win32":
    _refusal = ImportError("crl-jax does not run on Windows itself, so install and run it in WSL 2.")
    _usual_hook = sys.excepthook
    # The `crl` command imports this package before any of its own code runs, and must show no traceback.
    sys.excepthook = lambda kind, error, trace: (
        print(f"error: {error}", file=sys.stderr) if error is _refusal else _usual_hook(kind, error, trace)
    )
    raise _refusal

__all__ = [
    "ENVIRONMENTS",
    "METHODS",
    "Config",
    "CrlError",
    "Study",
    "cached_scenarios",
    "export_policy",
    "load_config",
    "load_plugin",
    "load_policy",
    "load_results",
    "load_run",
    "load_sweep",
    "render_gif",
    "sweep",
    "sweep_status",
    "train",
    "write_report",
]

# Imported on first use, so that `crl --help` does not wait for JAX.
_MODULES = {
    "ENVIRONMENTS": "catalogue",
    "METHODS": "catalogue",
    "Config": "config",
    "CrlError": "errors",
    "Study": "studies.study",
    "cached_scenarios": "pools",
    "export_policy": "restore",
    "load_config": "resolve",
    "load_plugin": "plugins",
    "load_policy": "restore",
    "load_results": "results",
    "load_run": "restore",
    "load_sweep": "sweeps.plan",
    "render_gif": "render.gif",
    "sweep": "sweeps.execution",
    "sweep_status": "sweeps.status",
    "train": "driver",
    "write_report": "report.files",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
