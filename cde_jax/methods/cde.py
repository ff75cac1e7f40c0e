"""CDE: an ensemble of Q-networks that gains an anchor at each task, and keeps it if it does better."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from cde_jax.dqn import Dqn
from cde_jax.ensemble import Ensemble
from cde_jax.expansion import OUTCOMES, Expansion
from cde_jax.methods.dqn import DqnEwcOptions, dqn_with
from cde_jax.options import DqnOptions
from crl_jax.capabilities import Capability
from crl_jax.environment import EnvSpec
from crl_jax.methods import EWC
from crl_jax.options import AnySpelling, Count, Traced
from crl_jax.recipe import Recipe
from crl_jax.task import Task

_NEEDS = frozenset({Capability.Q_VALUES, Capability.REPLAY})


def _some_weight(omega: tuple[float, ...]) -> tuple[float, ...]:
    if not any(omega):
        raise ValueError("should have a weight above 0")
    return omega


class CdeOptions(DqnEwcOptions):
    """The options of CDE."""

    most_anchors: Annotated[Count, Field(ge=1, le=64)] = 2
    """The paper's N: the most anchors that outlast a task. One more trains during it."""
    threshold: Annotated[float, Field(ge=-1e6, le=1e6), Traced] = 1.0
    """The paper's ε: a new anchor stays if it beats the best old one by (ε − 1) times that one's size."""
    omega: Annotated[
        tuple[Annotated[float, Field(ge=0, le=1e6)], ...], Field(max_length=64), AfterValidator(_some_weight)
    ] = (1.0,)
    """The old anchors' weights in a new one, newest first. They are scaled to sum to 1."""
    children: Annotated[Literal["one", "each"], AnySpelling] = "one"
    """Each task adds `one` anchor, or as in the appendix a copy of `each`, of which the best N stay."""
    score_episodes: Annotated[Count, Field(ge=1, le=10_000)] = 10
    """How many of an anchor's latest training episodes in this stage make its score while it trains."""
    ranking_episodes: Annotated[Count, Field(ge=0, le=10_000)] = 128
    """How many shared greedy episodes rank the anchors at a task's end. With 0, their training scores do."""
    rank_by: Annotated[Literal["score", "return", "completion"], AnySpelling] = "completion"
    """Which of Flatland's measures an anchor's score averages. Other environments have only a return."""


class StagewiseOptions(CdeOptions):
    """The options of the variants that expand at every stage."""

    most_anchors: Annotated[Count, Field(ge=1, le=64)] = 3
    """The most anchors that outlast a stage. Of two voters, the better would always have its way."""


def _build(
    options: CdeOptions, learner_options: DqnOptions, tasks: Sequence[Task], **variant: Any
) -> Ensemble:
    if options.children == "each" and (options.threshold, options.omega) != (1.0, (1.0,)):
        raise ValueError("with children=each, threshold and omega would have no effect; leave them out")
    dqn = dqn_with(EWC, options, learner_options, tasks, pau=True)
    # A new anchor inherits only weights, so another method's memory of earlier tasks would be lost.
    dqn = dqn.with_method(replace(dqn.method, name="cde", removes=frozenset({Capability.ONE_NETWORK})))
    return Ensemble(dqn, Expansion(**options.model_dump(exclude=set(DqnEwcOptions.model_fields)), **variant))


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
    needed = "score" if options.rank_by == "score" else "completion"
    return {} if needed in measures else {"rank_by": f"this environment reports no {needed}, only a return"}


def _recipe(help: str, options: type[CdeOptions], **variant: Any) -> Recipe:
    texts: dict[str, Any] = {"narrate": _narrate, "idle_options": _idle_options}
    return Recipe(
        help, options, DqnOptions, partial(_build, **variant), **texts, learner=Dqn, requires=_NEEDS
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
