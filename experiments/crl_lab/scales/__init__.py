"""What each scale means for each environment."""

from cde_jax.options import PerceptronOptions
from crl_jax.options import Options
from crl_lab.scales import dqn, impala
from crl_lab.scales.settings import SCALES, Settings, merged

__all__ = ["SCALES", "scale_settings"]


def scale_settings(
    env: str, scale: str, method: str, learner: type[Options], preset: str | None = None
) -> Settings:
    if env == "flatland":
        scales = dqn.PLUS if preset == "flatland-plus" else dqn.FLATLAND
    else:
        scales = (
            dqn.SINGLE_AGENT
            if issubclass(learner, PerceptronOptions)
            else impala.BY_ENVIRONMENT.get(env, impala.ANY_OTHER)
        )
    settings = dict(scales[scale])
    own = settings.pop("only", {}).get(method, {})
    return merged(settings, own)
