"""Which parts of its source's state a branch takes over, and which start anew."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from crl_jax.algorithm import Algorithm
from crl_jax.options import canonical_key
from crl_jax.state import LearnerState
from crl_lab.config.catalogue import methods_in
from crl_lab.storage.arrays import named_leaves
from crl_lab.training.experiment import Experiment
from crl_lab.training.warm_start import network_outline

Arrays = dict[str, np.ndarray]
_OPTIMISER = "model/opt_state"
# Another batch size may change their shapes. Every task begins by replacing them, except for a kept replay.
_TRANSIENT = "actors", "replay", "backlog", "lagged_params"


class Inheritance:
    """How the state of `source` becomes one of `experiment`, whose first tasks are the same.

    An array that has a row for each task, or room for all their steps, grows or shrinks with the sequence.

    Attributes:
        changes: The options of the learner and the methods that differ, with their old and new values.
        new_methods: The places, in the branch's chain, of the methods whose state starts anew.
        keeps_optimiser: Whether the optimiser's state is taken over.
    """

    def __init__(self, experiment: Experiment, source: Experiment) -> None:
        self._experiment, self._source = experiment, source
        config, shapes = experiment.config, experiment.state_shapes(rows=1)
        self._ours, self._theirs = named_leaves(shapes), named_leaves(source.state_shapes(rows=1))
        self._names, self._old_names = (methods_in(x.method["name"]) for x in (config, source.config))
        self.changes = {
            key: values
            for key, values in source.config.differences(config).items()
            if key.startswith(("learner.", "method."))
        }
        same_methods = self._names == self._old_names
        if not isinstance(shapes, LearnerState) and self.changes:
            raise ValueError(
                f"a learner that a plugin wrote from scratch cannot change {next(iter(self.changes))}"
            )
        kept = [name for name in self._names if name in self._old_names and self._method_fits(name)]
        self._prefixes = {_prefix(self._names, name): _prefix(self._old_names, name) for name in kept}
        self.new_methods = [place for place, name in enumerate(self._names) if name not in kept]
        self._same_methods = same_methods and not self.new_methods
        if not (self._same_methods or isinstance(config.build_learner(), Algorithm)):
            raise ValueError(
                f"the methods of {config.method['name']} cannot start anew in the middle of a run"
            )
        # Only a method that trains something else than the weights, such as Mask, has parameters per task.
        may_grow = same_methods and not any(map(self._options_changed, self._names))
        is_hidden = not getattr(experiment.learner, "can_start_warm", True)
        ours, theirs = (network_outline(x.policy_shapes()) for x in (experiment, source))
        same_network = ours[0] == theirs[0] and (ours[1] == theirs[1] or (may_grow and is_hidden))
        if not (same_network and self._fits("model/params", "model/params", may_grow and is_hidden)):
            listing = ", ".join(
                f"{key}={old} (here {new})"
                for key, (old, new) in self.changes.items()
                if None not in (old, new)
            )
            raise ValueError(f"it has another network than this run. It has {listing or 'other wrappers'}")
        self.keeps_optimiser = self._fits(_OPTIMISER, _OPTIMISER, is_hidden)

    @property
    def carried(self) -> list[str]:
        """What is taken over, in words."""
        methods = [
            f"the state of {x}"
            for x in self._names
            if self._has_state(x) and _prefix(self._names, x) in self._prefixes
        ]
        return ["the weights", *["the optimiser"] * self.keeps_optimiser, *methods, "the history"]

    @property
    def anew(self) -> list[str]:
        """What starts anew, in words."""
        methods = [
            f"the state of {x}" for place in self.new_methods if self._has_state(x := self._names[place])
        ]
        return ["the optimiser"] * (not self.keeps_optimiser) + methods

    def state(
        self, old: Mapping[str, np.ndarray], fresh: Mapping[str, np.ndarray], step: int, rows: int
    ) -> Any:
        """Return the branch's state at `step`, from the source's arrays there and from `fresh` ones."""
        shapes, old = self._experiment.state_shapes(step, rows), dict(old)
        if isinstance(shapes, LearnerState):
            old |= self._counters(old) | self._scales(old, fresh) | self._statistics(old, fresh, step)
            old |= self._replay(old)

        def leaf(name: str, shape: Any) -> np.ndarray:
            own = fresh[name] if name in fresh and fresh[name].shape == shape.shape else np.zeros(shape.shape)
            own = np.array(own, shape.dtype)
            found = old.get(self._source_name(name)) if isinstance(shapes, LearnerState) else old.get(name)
            if found is None or (name.startswith(_TRANSIENT) and found.shape != own.shape):
                return own
            shared = tuple(map(slice, np.minimum(found.shape, own.shape)))
            own[shared] = found[shared]
            return own

        leaves = [leaf(name, shape) for name, shape in named_leaves(shapes).items()]
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    def _source_name(self, name: str) -> str:
        """Return the name of the source's array that an array is taken from, or "" if it starts anew."""
        if _is_under(name, "method"):
            own = next((prefix for prefix in self._prefixes if _is_under(name, prefix)), None)
            return "" if own is None else self._prefixes[own] + name.removeprefix(own)
        anew = [
            "hyper",
            *[_OPTIMISER] * (not self.keeps_optimiser),
            *["train_activations"] * (not self._same_methods),
        ]
        return "" if any(_is_under(name, prefix) for prefix in anew) else name

    def _counters(self, old: Arrays) -> Arrays:
        """The exploration schedule counts updates, whose size may have changed."""
        ratio = self._source.learner.steps_per_update / self._experiment.learner.steps_per_update
        return {name: np.ceil(old[name] * ratio) for name in ("updates", "earlier_updates")}

    def _replay(self, old: Arrays) -> Arrays:
        """Move a replay's transitions, oldest first, to the start of one that has another size."""
        if "replay/gaps" not in old.keys() & self._ours.keys():
            return {}
        added, before = old["replay/added"], old["replay/gaps"].shape[1]
        if (after := self._ours["replay/gaps"].shape[1]) == before:
            return {}
        keeps = self._experiment.config.learner.get("keep_replay", False)
        kept = np.minimum(added, min(before, after) * keeps)
        places = np.arange(len(added))[:, None], ((added - kept)[:, None] + np.arange(after)) % before
        rows = {x: old[x][places] for x in old if _is_under(x, "replay/rows") or x == "replay/gaps"}
        return rows | {"replay/added": kept, "backlog": np.minimum(old["backlog"], kept)}

    def _scales(self, old: Arrays, fresh: Mapping[str, np.ndarray]) -> Arrays:
        """Keep the scale of observations for each environment that the source was trained on."""
        prefix, found = "scales/by_environment/", {}
        tasks = self._experiment.active_tasks[: len(self._experiment.schedule.inherited)]
        trained = {str(task.environment) for task in tasks}
        for name in (name for name in fresh if name.startswith(prefix)):
            number, _, field = name.removeprefix(prefix).partition("/")
            found[name] = (
                old.get(name, old[f"scales/observation/{field}"]) if number in trained else fresh[name]
            )
        return found

    def _statistics(self, old: Arrays, fresh: Mapping[str, np.ndarray], step: int) -> Arrays:
        """Give each task the wrappers' statistics of the same environment, or else the newest."""
        ours, theirs, prefix = self._experiment, self._source, "wrapper_statistics/"
        if f"{prefix}trained" not in old:
            return {}
        newest = theirs.schedule.task_at(step) % theirs.sequence.listed
        known = [
            next((i for i, x in enumerate(theirs.tasks) if task.shares_world(x)), -1) for task in ours.tasks
        ]
        columns = np.where(np.array(known) < 0, newest, known)
        found = {name: x[:, columns] for name, x in old.items() if name.startswith(prefix)}
        return found | {f"{prefix}trained": found[f"{prefix}trained"] & (np.array(known) >= 0)}

    def _method_fits(self, name: str) -> bool:
        # With other options, the same array may mean something else at another size, as a reservoir does.
        prefixes = _prefix(self._names, name), _prefix(self._old_names, name)
        resized = self._source.learner.steps_per_update != self._experiment.learner.steps_per_update
        return self._fits(*prefixes, may_grow=not (self._options_changed(name) or resized))

    def _options_changed(self, method: str) -> bool:
        """Whether any of a method's options that are not traced differ from the source's."""

        def fixed(experiment: Experiment, names: list[str]) -> dict[str, Any]:
            config, key = experiment.config, f"method.{canonical_key(method)}" if len(names) > 1 else "method"
            traced = config.traced_options(experiment.learner).values()
            return {
                name: x
                for name, x in config.option(key).items()
                if f"{key}.{name}" not in (*traced, "method.name")
            }

        return fixed(self._experiment, self._names) != fixed(self._source, self._old_names)

    def _fits(self, prefix: str, old_prefix: str, may_grow: bool) -> bool:
        def outline(leaves: Mapping[str, Any], prefix: str) -> dict[str, Any]:
            return {
                name.removeprefix(prefix): (x.ndim if may_grow else x.shape, x.dtype)
                for name, x in leaves.items()
                if _is_under(name, prefix)
            }

        return outline(self._ours, prefix) == outline(self._theirs, old_prefix)

    def _has_state(self, method: str) -> bool:
        return any(_is_under(name, _prefix(self._names, method)) for name in self._ours)


def _prefix(names: list[str], method: str) -> str:
    """Return where a method of a chain with these `names` has its state."""
    return f"method/{names.index(method)}" if len(names) > 1 else "method"


def _is_under(name: str, prefix: str) -> bool:
    return f"{name}/".startswith(f"{prefix}/")
