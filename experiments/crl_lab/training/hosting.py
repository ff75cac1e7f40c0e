"""The lifetime of hosted simulators, and their failures as short errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from crl_envs import HostError, host_session
from crl_lab.errors import CrlError


@contextmanager
def hosting() -> Iterator[None]:
    """End all simulators and workers that start inside the block, and raise their failures as `CrlError`."""
    try:
        with host_session():
            yield
    except HostError as error:
        raise CrlError(str(error)) from None
