"""What each scale means: a problem that all methods share, and settings for each learner."""

from typing import Literal

from crl_lab.config.scales import dqn, impala, problems
from crl_lab.config.scales.settings import SCALES, Settings, merged

__all__ = ["SCALES", "Family", "scale_settings"]

# DQN, A2C and PPO are the perceptrons.
Family = Literal["impala", "perceptron"]


def scale_settings(env: str, scale: str, method: str, family: Family, preset: str | None = None) -> Settings:
    """Return the defaults of a run. Only those under "learner" and "method" depend on the method."""
    shared = problems.BY_PRESET.get((preset or "", env)) or problems.BY_ENVIRONMENT.get(
        env, problems.ANY_OTHER
    )
    if env == "flatland":
        scales = dqn.PLUS if preset == "flatland-plus" else dqn.FLATLAND
    else:
        learner = impala if family == "impala" else dqn
        scales = learner.BY_ENVIRONMENT.get(env, learner.ANY_OTHER)
    own = merged(scales[scale], scales[scale].get("only", {}).get(method, {}))
    return shared[scale] | {section: own.get(section, {}) for section in ("learner", "method")}
