"""The breakdowns that a Flatland file asks for, read from the plain data of its effects generators."""

from collections.abc import Iterator
from typing import Any

from crl_envs.flatland.files.plain_data import PickledObject, ScenarioFileError, stored_number
from crl_envs.flatland.scenario import MAX_TIME, Condition, ExtraMalfunctions, Malfunctions

MAX_GENERATORS = 32
_MODULE = "flatland.envs.malfunction_effects_generators"
_GROUP = "flatland.core.effects_generator.MultiEffectsGeneratorWrapped"
_WITHOUT_EFFECT = (
    "flatland.core.effects_generator.EffectsGenerator",
    "flatland.envs.record_steps_effects_generator.RecordStepsEffectsGenerator",
)
# The conditions that flatland-rl can restore by name. It cannot restore those that its factories make.
_CONDITIONS: dict[str | None, Condition] = {
    None: "anywhere",
    f"{_MODULE}.on_map_state_condition": "on the map",
}


def stored_malfunctions(saved: dict[str, Any]) -> tuple[Malfunctions, tuple[ExtraMalfunctions, ...]]:
    """Return a file's ordinary malfunctions, and its further sources of them, as flatland-rl reads them."""
    if not saved.get("effects_generator"):
        return _older_malfunctions(saved.get("malfunction")), ()
    found = [_source(generator) for generator in _generators(saved["effects_generator"])]
    active = [source for source in found if source and source.malfunctions.rate]
    ordinary = [
        place for place, source in enumerate(active) if source == ExtraMalfunctions(source.malfunctions)
    ]
    if not ordinary:
        return Malfunctions(), tuple(active)
    place = ordinary[-1]
    later = [source._replace(after_ordinary=True) for source in active[place + 1 :]]
    return active[place].malfunctions, (*active[:place], *later)


def _older_malfunctions(given: Any) -> Malfunctions:
    """Read the entry that files had before effects generators.

    flatland-rl takes anything but a float and two integers for no breakdowns. Its own recordings rely on
    that, for they have the fields' names in place of their values.
    """
    if not given:
        return Malfunctions()
    rate, shortest, longest = given.arguments if isinstance(given, PickledObject) else given
    if isinstance(rate, PickledObject) and rate.name == "scalar" and rate.arguments[0].arguments[0] == "f8":
        rate = stored_number(rate)  # NumPy's float64 is a float to Python, but its integers are no int.
    if isinstance(rate, float) and isinstance(shortest, int) and isinstance(longest, int):
        return _checked({"malfunction_rate": rate, "min_duration": shortest, "max_duration": longest})
    return Malfunctions()


def _generators(root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the generators in the order in which they act. The limit also stops a group that holds itself."""
    waiting = [root]
    for _ in range(MAX_GENERATORS):
        generator = waiting.pop()
        if generator["cls"] == _GROUP:
            waiting += generator.get("specs", {}).get("args", [])[::-1]
        else:
            yield generator
        if not waiting:
            return
    raise ScenarioFileError(f"has over {MAX_GENERATORS} effects generators. Save it with fewer.")


def _source(generator: dict[str, Any]) -> ExtraMalfunctions | None:
    """Describe one generator's breakdowns. Its name is only compared, and never imported."""
    name, given = generator["cls"], generator.get("specs", {}).get("kwargs", {})
    if name in _WITHOUT_EFFECT:
        return None
    if name == f"{_MODULE}.MalfunctionEffectsGenerator":
        parameters = given.get("param_malfunction_gen")
        return ExtraMalfunctions(_checked(parameters)) if parameters else None
    if name == f"{_MODULE}.IntermediateStopMalfunctionEffectsGenerator":
        condition: Condition = "at stops"
    elif name == f"{_MODULE}.ConditionalMalfunctionEffectsGenerator":
        condition = _condition(given.get("condition_pkg"), given.get("condition_cls"))
    else:
        raise ScenarioFileError(
            f"uses the effects generator {name[:120]!r}, which is not flatland-rl's own. Save it without "
            "that, or load it in flatland-rl and play it with crl_lab.rail_policy.RailPolicy."
        )
    earliest, most = given.get("earliest_malfunction"), given.get("max_num_malfunctions")
    return ExtraMalfunctions(
        _checked(given),
        condition,
        int(stored_number(earliest or 0)),
        None if most is None else int(stored_number(most)),
    )


def _condition(module: str | None, function: str | None) -> Condition:
    name = None if module is None or function is None else module + "." + function
    if name not in _CONDITIONS:
        raise ScenarioFileError(
            f"has malfunctions under the condition {str(name)[:160]!r}, which is code that a file cannot "
            "hold. Build the environment in flatland-rl, and play it with crl_lab.rail_policy.RailPolicy."
        )
    return _CONDITIONS[name]


def _checked(given: dict[str, Any]) -> Malfunctions:
    if not (rate := stored_number(given["malfunction_rate"] or 0)):
        return Malfunctions()
    shortest, longest = stored_number(given["min_duration"]), stored_number(given["max_duration"])
    if not (0 < rate <= 1 and 0 <= shortest <= longest <= MAX_TIME):
        raise ScenarioFileError(
            "needs malfunctions with a rate per step from 0 to 1 (not an interval) and durations in order, "
            f"up to {MAX_TIME:,}. Save it with such ones."
        )
    return Malfunctions(float(rate), int(shortest), int(longest))
