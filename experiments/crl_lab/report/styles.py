"""Each method's line. It is the same in every figure, whichever others stand beside it."""

import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import cycle
from typing import Any

# Paul Tol's "muted" scheme and black, which stay apart under each kind of colour blindness.
_COLOURS = {
    "#332288": ("aacl", "cde"),
    "#CC6677": ("ft", "dqn"),
    "#117733": ("ewc", "dqn-ewc"),
    "#44AA99": ("online-ewc", "dqn-mas"),
    "#DDCC77": ("ind", "a2c"),
    "#882255": ("clear", "dqn-cbp"),
    "#88CCEE": ("mask", "packnet"),
    "#999933": ("pc", "ppo"),
    "#AA4499": ("upgd", "bbf"),
    "#000000": ("tdgr", "dqn-pau"),
}
# There are more methods than safe colours, so relatives share one and add a marker.
_RELATIVES = {
    "aacl-o": ("aacl", "o"),
    "aacl-e": ("aacl", "s"),
    "aacl-oe": ("aacl", "^"),
    "aacl-l": ("aacl", "D"),
    "all": ("ind", "o"),
    "mas": ("online-ewc", "o"),
    "cbp": ("upgd", "o"),
    "l2-init": ("aacl", "P"),
    "l2": ("mask", "P"),
    "trac": ("ewc", "P"),
    "redo": ("online-ewc", "P"),
    "weight-clipping": ("pc", "P"),
    "shrink-perturb": ("clear", "P"),
    "cde-bn": ("cde", "o"),
    "cde-mv": ("cde", "s"),
    "cde-routed": ("dqn-mas", "D"),
    "hindsight": ("online-ewc", "s"),
    "dqn-pau-ewc": ("dqn-ewc", "o"),
}
_COLOUR_OF = {method: colour for colour, methods in _COLOURS.items() for method in methods}
_USERS_MARKERS = "xv+*"
_DASHES = ("-", (0, (5, 2)), (0, (1, 1)), (0, (6, 1.5, 1, 1.5)), (0, (2.5, 4)), (0, (4, 1, 1, 1, 1, 1)))


def line_of(method: str) -> dict[str, Any]:
    """Return the arguments of matplotlib's `plot` for a method. A user's own gets them from its name."""
    relative, marker = _RELATIVES.get(method, (method, ""))
    if not (colour := _COLOUR_OF.get(relative)):
        rest, index = divmod(zlib.crc32(method.encode()), len(_COLOURS))
        colour, marker = list(_COLOURS)[index], _USERS_MARKERS[rest % len(_USERS_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 3.5, "markevery": 0.12, "linewidth": 1.3}


def lines_of(methods: Iterable[str], thin: bool = False) -> list[dict[str, Any]]:
    """Return the `line_of` each run's method, with other dashes for each further one that looks alike.

    If all the runs have one method, its variants get the colours.
    """
    seen, lines = Counter[tuple[str, str]](), list(map(line_of, methods))
    if len(lines) > 1 and all(line == lines[0] for line in lines):
        lines = [line | {"color": colour, "marker": ""} for line, colour in zip(lines, cycle(_COLOURS))]
    for line in lines:
        look = line["color"], line["marker"]
        rounds, dashes = divmod(seen[look], len(_DASHES))
        line |= {"linestyle": _DASHES[dashes]} | ({"marker": "."} if rounds else {})
        line |= {"linewidth": 0.8, "markersize": 2.5} if thin else {}
        seen[look] += 1
    return lines
