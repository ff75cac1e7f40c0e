"""Choosing the reference policies' rows for a table of several runs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crl_lab.storage.results import Results, join_results


class Reference(NamedTuple):
    """The row of one reference policy, which played the evaluation episodes of `run`."""

    label: str
    policy: str
    run: Results

    @property
    def values(self) -> dict[str, np.ndarray]:
        """Each measurement by seed and task."""
        return self.run.references[self.policy]

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """Each metric that needs no training, by seed."""
        return self.run.reference_metrics()[self.policy]


def reference_label(policy: str) -> str:
    """Return the label of a reference policy's row."""
    return f"{policy} (reference)"


def choose_references(runs: Sequence[Results]) -> list[Reference]:
    """Return a row for each policy that any run has, from the run that played it on the most seeds.

    If runs differ in their environment or their number of episodes, and a policy's figures differ with
    them, it has a row for each, which names the difference.
    """
    problems = [_problem(run) for run in runs]
    keys = dict.fromkeys(key for problem in problems for key in problem)
    # A run of an earlier format does not list the later options whose defaults do what it did.
    known = [key for key in keys if not key.startswith("env.") or all(key in one for one in problems)]
    varied = [key for key in known if len({problem.get(key) for problem in problems}) > 1]
    variants = [", ".join(f"{key}={one[key]}" for key in varied if key in one) for one in problems]
    candidates: dict[str, dict[str, list[Results]]] = defaultdict(lambda: defaultdict(list))
    for run, variant in zip(runs, variants, strict=True):
        for policy in dict.fromkeys(policy for part in run.parts for policy in part.references):
            played = join_results([part for part in run.parts if policy in part.references])
            candidates[policy][variant].append(played)
    rows = []
    for policy, by_variant in candidates.items():
        hosts = {variant: max(found, key=lambda run: len(run.seeds)) for variant, found in by_variant.items()}
        first, *others = hosts.values()
        covers_all = len(hosts) == len(set(variants))
        if covers_all and all(_same_figures(first, other, policy) for other in others):
            rows.append(Reference(reference_label(policy), policy, first))
        else:
            rows += [
                Reference(reference_label(f"{policy} with {variant}" if variant else policy), policy, host)
                for variant, host in hosts.items()
            ]
    return rows


def _problem(run: Results) -> dict[str, str]:
    """Return the settings that a reference policy's figures can depend on, by dotted key."""
    config = run.record["config"]
    env = dict.fromkeys(run.tasks[0]["env"]) | config.get("env", {})  # The configuration leaves out None.
    settings: dict[str, Any] = {f"env.{key}": value for key, value in env.items()}
    for position, task in enumerate(run.tasks):
        own = {key: value for key, value in task["env"].items() if settings.get(f"env.{key}") != value}
        settings |= {f"tasks.{position}.env.{key}": value for key, value in own.items()}
        settings[f"tasks.{position}.actions"] = task["actions"]
    settings["evaluation.episodes"] = config.get("evaluation", {}).get("episodes")
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in settings.items()}


def _same_figures(first: Results, second: Results, policy: str) -> bool:
    mine, theirs = first.references[policy], second.references[policy]
    return all(np.array_equal(mine[name], theirs[name], equal_nan=True) for name in mine.keys() & theirs)
