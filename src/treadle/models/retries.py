"""Whether a failed request is sent again, and how soon."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from itertools import count

from treadle.core.errors import ModelError
from treadle.core.events import Reply
from treadle.core.live import Retrying
from treadle.models.apis.base import Show
from treadle.models.faults import Unreachable
from treadle.models.gate import Gate

DEFAULT_MAX_RETRIES = 6
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 60
# An address that has never answered is more likely wrong than down.
MAX_RETRIES_IF_NEVER_REACHED = 2
# A stated wait this long is a reset time. A shorter one counts as a retry, or it could spin.
MIN_RESET_SECONDS = 1
MAX_WAIT_SECONDS = 25 * 3600


async def retried(
    attempt: Callable[[], Awaitable[Reply]],
    explained: Callable[[ModelError], ModelError],
    gate: Gate,
    max_retries: int | None,
    patience: float,
    show: Show,
) -> Reply:
    """Makes as many attempts as the request is worth. Raises the last one's error, explained."""
    retries = Retries(DEFAULT_MAX_RETRIES if max_retries is None else max_retries)
    attempts = count(1)
    while True:
        gate.check_opens_within(patience)
        try:
            return await attempt()
        except ModelError as error:
            told = explained(error)
            seconds = retries.delay(error, gate.reached)
            if seconds is None or seconds > patience:
                raise told from None
            if concerns_everyone(error):
                gate.close_for(seconds, told.message)
            show(Retrying(next(attempts), seconds, told.message))
        await asyncio.sleep(seconds)


class Retries:
    """The patience of one request."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0
        self._waited = 0.0

    def delay(self, error: ModelError, reached: bool) -> float | None:
        """The seconds to wait before the next attempt, or None to give up."""
        stated = error.retry_after
        limited = error.status == 429 or error.fault == "quota"
        resets = limited and stated is not None and stated >= MIN_RESET_SECONDS
        limit = self._limit
        if isinstance(error, Unreachable) and not reached:
            limit = min(limit, MAX_RETRIES_IF_NEVER_REACHED)
        if not (resets or error.fault == "transient") or self._used >= limit:
            return None
        backoff = min(FIRST_DELAY_SECONDS * 2 ** min(self._used, 16), MAX_DELAY_SECONDS)
        seconds: float = backoff * random.uniform(0.75, 1) if stated is None else stated
        self._used += not resets
        self._waited += seconds
        return seconds if self._waited <= MAX_WAIT_SECONDS else None


def concerns_everyone(error: ModelError) -> bool:
    """Whether the provider asked for fewer requests, as opposed to failing this one."""
    return error.status in (429, 503, 529) or error.retry_after is not None
