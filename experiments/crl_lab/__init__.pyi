from .config.catalogue import ENVIRONMENTS as ENVIRONMENTS
from .config.catalogue import LEARNERS as LEARNERS
from .config.catalogue import METHODS as METHODS
from .config.config import Config as Config
from .config.plugins import load_plugin as load_plugin
from .config.resolve import load_config as load_config
from .errors import CrlError as CrlError
from .flatland.pools import cached_scenarios as cached_scenarios
from .render.gif import render_gif as render_gif
from .report.files import write_report as write_report
from .report.frames import load_frames as load_frames
from .storage.loading import load_results as load_results
from .studies.study import Study as Study
from .studies.tuning import Search as Search
from .studies.tuning import tune as tune
from .sweeps.execution import sweep as sweep
from .sweeps.plan import load_sweep as load_sweep
from .sweeps.status import sweep_status as sweep_status
from .training.driver import train as train
from .training.restore import export_policy as export_policy
from .training.restore import load_policy as load_policy
from .training.restore import load_run as load_run

__version__: str
