"""What kind of failure an exception in a piece of work is."""

import asyncio
import errno
import logging
from collections.abc import Iterator

from massloop.adapters.models.meter import ReservationError
from massloop.domain.documents import clip, encodable
from massloop.errors import (
    OVERLOADS,
    FatalError,
    HostError,
    ImageError,
    InputError,
    OutageError,
    UpgradeError,
    explained,
)
from massloop.v1 import events_pb2 as events

_FINAL = (FatalError, InputError, UpgradeError)

logger = logging.getLogger(__name__)


def failure_of(error: BaseException) -> events.WorkFailed:
    """An outage anywhere in a group or a chain of causes explains the rest, and blames nobody."""
    causes = list(_causes(error))
    error = next((one for one in causes if isinstance(one, OutageError)), causes[0])
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        error = explained(error)
    if isinstance(error, OSError) and error.errno in OVERLOADS:
        error = OutageError(f"the machine is overloaded: {error.strerror}. Lower executors.slots")
    if isinstance(error, asyncio.CancelledError):
        return events.WorkFailed(failure=events.FAILURE_CANCELLED)
    if isinstance(error, ReservationError):
        return events.WorkFailed(
            failure=events.FAILURE_RESERVATION,
            detail=str(error),
            needs_input=error.input_tokens,
            needs_output=error.output_tokens,
        )

    failure, detail = events.FAILURE_FATAL, str(error)
    if isinstance(error, OutageError):
        failure = events.FAILURE_OUTAGE
    elif isinstance(error, ImageError):
        failure = events.FAILURE_IMAGE
    elif isinstance(error, HostError):
        failure = events.FAILURE_FAULT
    elif not isinstance(error, _FINAL):
        failure, detail = events.FAILURE_FAULT, f"{type(error).__name__}: {error}"
    unexpected = failure == events.FAILURE_FAULT and not isinstance(error, HostError)
    level = logging.ERROR if unexpected else logging.WARNING
    logger.log(level, "the work failed: %s", detail, exc_info=error if unexpected else None)
    waited = error.seconds if isinstance(error, OutageError) else 0
    detail = encodable(clip(detail, 2_000))
    return events.WorkFailed(failure=failure, detail=detail, waited_ms=round(1000 * waited))


def _causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            yield from _causes(member)
        return
    yield error
    # An error that is meant to be final has weighed its cause already.
    if error.__cause__ and not isinstance(error, _FINAL):
        yield from _causes(error.__cause__)
