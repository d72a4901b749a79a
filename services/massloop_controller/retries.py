"""Errors that the controller outlives: it shows them in a status, and tries again."""

import logging
from dataclasses import dataclass

from massloop.errors import MassloopError

RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retry:
    """Why one run's last turn failed. The others go on."""

    error: MassloopError
    retry_at: float


def noted(error: Exception, before: MassloopError | None) -> MassloopError:
    """An error as `status` shows it. It is logged unless it repeats the one before."""
    known = error if isinstance(error, MassloopError) else None
    shown = known or MassloopError(
        f"the controller met an unexpected {type(error).__name__} and tries again; its log has more"
    )
    if str(shown) != str(before):
        level = logging.WARNING if known else logging.ERROR
        logger.log(level, "%s", shown, exc_info=None if known else error)
    return shown
