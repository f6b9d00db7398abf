"""The result of one check of `interp verify` or `interp doctor`."""

from collections.abc import Callable

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from interp_core.errors import InterpError, ServiceError


class MismatchError(InterpError):
    """A recomputed value differs from the recorded one."""


class SkipCheck(Exception):  # noqa: N818  # not an error
    """A check does not apply, for the reason in the message."""


class CheckResult(BaseModel):
    name: str
    passed: bool | None
    """None if the check was skipped because it does not apply."""
    detail: str


def run_check(name: str, check_fn: Callable[[], str]) -> CheckResult:
    """Run `check_fn`, which returns a detail message on success and raises on failure."""
    try:
        return CheckResult(name=name, passed=True, detail=check_fn())
    except SkipCheck as reason:
        return CheckResult(name=name, passed=None, detail=str(reason))
    except (InterpError, ServiceError, OSError, SafetensorError, ValidationError) as error:
        return CheckResult(name=name, passed=False, detail=str(error))
