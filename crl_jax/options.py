"""The base of every group of user-facing options."""

from decimal import Decimal, InvalidOperation
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from crl_jax.names import canonical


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


Count = Annotated[int, BeforeValidator(_read_count)]
Share = Annotated[float, Field(ge=0, le=1)]
AnySpelling = BeforeValidator(lambda value: canonical(value) if isinstance(value, str) else value)


class Options(BaseModel):
    """Immutable, hashable options that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
