"""CDE: an ensemble of Q-networks that gains a plastic anchor per task, and keeps it if it does better."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from cde_jax.dqn import Dqn
from cde_jax.expansion import OUTCOMES, Expansion
from cde_jax.methods import dqn
from cde_jax.options import DqnOptions
from crl_jax.environment import EnvSpec
from crl_jax.options import AnySpelling, Count
from crl_jax.recipe import Recipe
from crl_jax.task import Task


def _some_weight(omega: tuple[float, ...]) -> tuple[float, ...]:
    if not any(omega):
        raise ValueError("should have a weight above 0")
    return omega


class CdeOptions(dqn.EwcOptions):
    most_anchors: Annotated[Count, Field(ge=1, le=64)] = 2
    threshold: Annotated[float, Field(ge=-1e6, le=1e6)] = 1.0
    omega: Annotated[
        tuple[Annotated[float, Field(ge=0, le=1e6)], ...], Field(max_length=64), AfterValidator(_some_weight)
    ] = (1.0,)
    children: Annotated[Literal["one", "each"], AnySpelling] = "one"
    score_episodes: Annotated[Count, Field(ge=1, le=10_000)] = 10
    rank_by: Annotated[Literal["score", "return", "completion"], AnySpelling] = "score"


class StagewiseOptions(CdeOptions):
    """Of two voters, the better would always have its way."""

    most_anchors: Annotated[Count, Field(ge=1, le=64)] = 3


def _build(options: CdeOptions, learner_options: DqnOptions, tasks: Sequence[Task], **variant: Any) -> Dqn:
    if options.children == "each" and (options.threshold, options.omega) != (1.0, (1.0,)):
        raise ValueError("with children=each, threshold and omega would have no effect; leave them out")
    rules = options.model_dump(exclude=set(dqn.EwcOptions.model_fields))
    return dqn.build(options, learner_options, tasks, plastic=True, expansion=Expansion(**rules, **variant))


def _narrate(log: Mapping[str, float]) -> str:
    slots = [
        name.removesuffix("_task") for name, task in log.items() if "_task" in name and not math.isnan(task)
    ]
    anchors = [
        f"task {log[f'{slot}_task']:.0f}'s anchor {log[f'{slot}_score']:.3f}"
        + f" (n={log[f'{slot}_episodes']:.0f})"
        + " dropped" * (not log[f"{slot}_kept"])
        for slot in slots
    ]
    stale = ". The stage was too short for each to finish an episode, so these scores are older"
    text = f"{OUTCOMES[int(log['decision'])]}. Scores over n episodes: {', '.join(anchors)}"
    return text if log["anchor0_episodes"] else text + stale


def _idle_options(options: CdeOptions, spec: EnvSpec, measures: Collection[str]) -> dict[str, str]:
    needed = "completion" if options.rank_by == "completion" else "score"
    return {} if needed in measures else {"rank_by": f"this environment reports no {needed}, only a return"}


def _recipe(help: str, options: type[CdeOptions], **variant: Any) -> Recipe:
    return Recipe(
        help, options, DqnOptions, partial(_build, **variant), narrate=_narrate, idle_options=_idle_options
    )


RECIPES = {
    "cde": _recipe("A growing, pruned ensemble of Q-networks, with EWC and rational activations", CdeOptions),
    "cde-bn": _recipe(
        "CDE that expands at every stage; its best network acts", StagewiseOptions, every_stage=True
    ),
    "cde-mv": _recipe(
        "CDE that expands at every stage; its networks vote", StagewiseOptions, every_stage=True, vote=True
    ),
}
