"""Expected errors, whose messages state the cause and the fix."""

import errno


class InterpError(Exception):
    """An error that an immediate retry will not fix."""


class InputError(InterpError, ValueError):
    """The user's files, arguments or settings are invalid."""


class UnsoundBoundError(InterpError):
    """An attack broke a certified sample, so no certificate of this model can be trusted."""


class ServiceError(Exception):
    """A configured service is unavailable or rejected the request. A later retry may succeed."""


def is_outage(error: BaseException) -> bool:
    """Return whether `error` may be transient: an unavailable service or a full disk."""
    is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_disk_full or isinstance(error, ServiceError)
