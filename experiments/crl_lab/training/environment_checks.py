"""Naming what is wrong with a user's compiled environment, before it causes a wrong number."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from crl_jax.task import ActiveTask
from crl_jax.wrapper import unwrapped, unwrapped_params
from crl_lab.errors import CrlError

_FAULTS = {"non_finite_observation": "an observation", "non_finite_reward": "a reward"}


def check_shapes(task: ActiveTask, name: str) -> None:
    """Refuse an environment whose time steps do not have the shapes that its `spec` declares."""
    env, params = unwrapped(task.env), unwrapped_params(task.env, task.params)
    spec, key = env.spec, jax.random.PRNGKey(0)
    agents = () if spec.agents is None else (spec.agents,)
    expected = dict.fromkeys(("observation", "final_observation"), (*agents, *spec.observation_shape))
    expected |= dict.fromkeys(("reward", "terminated", "truncated"), agents)
    expected["action_mask"] = (*agents, spec.action_count)

    def check(function: str, *arguments: Any) -> Any:
        state, timestep = jax.eval_shape(getattr(env, function), key, *arguments, params)
        for field, shape in expected.items():
            if (found := np.shape(getattr(timestep, field))) != shape:
                raise CrlError(
                    f"the environment of {name} needs mending: the {field} from its {function} has shape "
                    f"{found}, and its spec calls for {shape}."
                )
        return state

    action = jnp.zeros((*agents, spec.action_count)) if spec.continuous else jnp.zeros(agents, jnp.int32)
    check("step", check("reset"), action)


def without_fault_counts(log: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a chunk's log without its counts of NaN and infinity, or refuse to go on if there was any."""
    for key, what in _FAULTS.items():
        if key in log and np.any(log[key]):
            raise CrlError(
                f"the environment of {name} needs mending: it gave {what} that is NaN or infinite."
            )
    return {key: values for key, values in log.items() if key not in _FAULTS}


def check_episodes(results: dict[str, np.ndarray], name: str) -> None:
    """Refuse episodes that were played but have no return. A diverged policy's have no length either."""
    if np.any(~np.isfinite(results["return"]) & np.isfinite(results["length"])):
        raise CrlError(
            f"the environment of {name} needs mending: it gave an observation or a reward that is NaN or "
            "infinite."
        )
