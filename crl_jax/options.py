"""The base of every group of user-facing options."""

from collections.abc import Collection
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from crl_jax.names import canonical


class _Traced:
    def __repr__(self) -> str:
        return "Traced"


Traced = _Traced()
"""Marks an option as a traced hyperparameter, as in `Annotated[float, Traced]`.

Compiled code reads such an option from `hyper`, so one compilation serves all its values in a sweep.
"""


def _read_count(value: Any) -> Any:
    """Let `3e6` be a whole number. Anything else is left for pydantic to judge."""
    if not isinstance(value, str):
        return value
    try:
        number = Decimal(value)
    except InvalidOperation:
        return value
    # The exponent is bounded first, because int() of 1e999999999 would take minutes.
    is_count = number.is_finite() and number.adjusted() < 18 and number == number.to_integral_value()
    return int(number) if is_count else value


def canonical_key(key: str) -> str:
    """Return the spelling of an option's name: lower case, with underscores."""
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def spelled(key: Any, names: Collection[str]) -> str | None:
    """Return the one of `names` that `key` is, or else the one that it spells in another way, if any."""
    if key in names:
        return str(key)
    return next((name for name in names if canonical_key(name) == canonical_key(str(key))), None)


Count = Annotated[int, BeforeValidator(_read_count)]
Share = Annotated[float, Field(ge=0, le=1)]
Cost = Annotated[float, Field(ge=0, le=1e12)]
Steps = Annotated[Count, Field(ge=0, le=2_000_000_000)]
Samples = Annotated[Count, Field(ge=1, le=100_000)]
Width = Annotated[Count, Field(ge=1, le=8192)]
AnySpelling = BeforeValidator(lambda value: canonical(value) if isinstance(value, str) else value)


class Options(BaseModel):
    """Immutable, hashable options that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def traced(self) -> dict[str, float]:
        """Return the values of the options that are marked as `Traced`."""
        fields = type(self).model_fields.items()
        return {
            name: getattr(self, name)
            for name, field in fields
            if any(isinstance(mark, _Traced) for mark in field.metadata)
        }
