"""Turns whatever a background thread raised into a cause that a live view can show."""

import logging

from kubectl_gputop.model.errors import GputopError

log = logging.getLogger(__name__)


def as_cause(error: Exception, activity: str) -> GputopError:
    """Log an error and return it as a cause. A thread that died of it would leave a frozen view that looks current."""
    if isinstance(error, GputopError):
        log.info("%s failed: %s", activity, error)
        return error
    log.info("%s failed", activity, exc_info=error)
    return GputopError(f"{activity} failed ({type(error).__name__}: {error})")
