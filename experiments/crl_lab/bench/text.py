"""What the benchmarks' descriptions share."""

from collections.abc import Mapping

from crl_envs.extras import install_hint

PEER_HINT = f"not measured. {install_hint('bench')}"


def labelled_lines(rows: Mapping[str, str], width: int = 18) -> list[str]:
    """Return an indented line for each row, with its label in a column of that `width`."""
    return [f"  {label:<{width}} {text}" for label, text in rows.items()]
