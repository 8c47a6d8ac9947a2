"""Retries a failed request, and holds back the provider's other requests where it must."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from treadle.core.errors import ModelError
from treadle.core.events import Reply
from treadle.core.live import Notice, Retrying
from treadle.models.apis.base import Show
from treadle.models.errors import Unreachable, WrongServer
from treadle.util.backoff import jittered, nth_wait

DEFAULT_MAX_RETRIES = 6
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 60
# An address that has never answered is more likely wrong than down.
MAX_RETRIES_IF_NEVER_REACHED = 2
# A stated wait this long is a reset time. A shorter one counts as a retry, or it could spin.
MIN_RESET_SECONDS = 1
MAX_WAIT_SECONDS = 25 * 3600
# A wait that another request brought about is mentioned when it is long enough to be noticed.
NOTICEABLE_SECONDS = 2


class Gate:
    """The concurrency limit and the back-off that all requests to one provider share."""

    def __init__(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)
        self._opens_at = 0.0
        self.reason = ""
        # Some request has had a response, so the address is right.
        self.reached = False

    def close_for(self, seconds: float, reason: str) -> None:
        """Lets no request start for this long."""
        if (until := time.monotonic() + seconds) > self._opens_at:
            self._opens_at, self.reason = until, reason

    def open(self) -> None:
        self._opens_at = 0.0

    def notice(self) -> Notice:
        return Notice(f"Waiting {self.closed_for():.0f} s after {self.reason}")

    def closed_for(self) -> float:
        return self._opens_at - time.monotonic()

    @asynccontextmanager
    async def passage(self, show: Show, overall: asyncio.Semaphore) -> AsyncIterator[None]:
        """Waits for a turn to send. During a back-off it holds no slot of `overall`."""
        while True:
            if (seconds := self.closed_for()) > 0:
                if seconds >= NOTICEABLE_SECONDS:
                    show(self.notice())
                await asyncio.sleep(seconds)
            async with self._slots, overall:
                # The gate can close while a request queues.
                if self._opens_at <= time.monotonic():
                    yield
                    return


class Outage(ModelError):
    """The request was given up for a fault that can pass, so its caller may wait and ask again."""

    # The seconds that its attempts took, and how many there were.
    took = 0.0
    attempts = 0
    # The provider said when it will take requests again.
    resets = False
    # It ended for want of retries, and not of time.
    exhausted = False
    # No connection was made, and this process has never had an answer from the address.
    unreached = False
    # The key's command or keyring gave no key, which is usual just after a reboot.
    keyless = False


async def with_retries(
    attempt: Callable[[], Awaitable[Reply]],
    explained: Callable[[ModelError], ModelError],
    gate: Gate,
    max_retries: int | None,
    patience: float,
    show: Show,
) -> Reply:
    """Makes as many attempts as the request is worth, and begins none after `patience` seconds.

    A caller with no patience keeps its own time, or has just changed models, so it does not wait
    for what other requests were told.

    Raises the last one's error, explained. A `max_retries` that the user has set is the whole
    answer: it is not cut short, and once it is used up the error is no `Outage`.
    """
    retries = Retries(DEFAULT_MAX_RETRIES if max_retries is None else max_retries)
    began = time.monotonic()
    if (closed := gate.closed_for()) > NOTICEABLE_SECONDS and not patience:
        gate.open()
    elif closed > max(patience, NOTICEABLE_SECONDS):
        show(gate.notice())
        outage = _outage(ModelError("transient", gate.reason, retry_after=closed))
        outage.resets = True
        raise outage
    number = 0
    while True:
        number += 1
        try:
            return await attempt()
        except ModelError as error:
            told, took = explained(error), time.monotonic() - began
            outage = _outage(told)
            outage.took, outage.attempts, outage.resets = took, number, _resets(error)
            outage.unreached = _never_reached(error, gate.reached)
            outage.keyless = error.fault == "auth" and error.status is None
            seconds = retries.delay(error, gate.reached)
            if seconds is None:
                outage.exhausted = True
                can_pass = outage.keyless or (error.fault == "transient" and not outage.resets)
                raise (outage if can_pass and max_retries is None else told) from None
            may_leave = max_retries is None or outage.resets or seconds > MAX_DELAY_SECONDS
            leaves = may_leave and took + seconds > patience
            if error.retry_after or (concerns_everyone(error) and not leaves):
                gate.close_for(seconds, told.message)
            if leaves:
                raise outage from None
            show(Retrying(number, seconds, told.message))
        await asyncio.sleep(seconds)


def _outage(error: ModelError) -> Outage:
    return Outage(
        error.fault, error.message, error.hint, status=error.status, retry_after=error.retry_after
    )


def _never_reached(error: ModelError, reached: bool) -> bool:
    return isinstance(error, WrongServer) or (isinstance(error, Unreachable) and not reached)


def _resets(error: ModelError) -> bool:
    limited = error.status == 429 or error.fault == "quota"
    return limited and (error.retry_after or 0) >= MIN_RESET_SECONDS


class Retries:
    """Counts one request's retries, and says how long to wait before each."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used = 0
        self._waited = 0.0

    def delay(self, error: ModelError, reached: bool) -> float | None:
        """The seconds to wait before the next attempt, or None to give up."""
        stated, resets, limit = error.retry_after, _resets(error), self._limit
        if _never_reached(error, reached):
            limit = min(limit, MAX_RETRIES_IF_NEVER_REACHED)
        if not (resets or error.fault == "transient") or self._used >= limit:
            return None
        backoff = nth_wait(self._used, FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS)
        seconds = jittered(backoff) if stated is None else stated
        self._used += not resets
        self._waited += seconds
        return seconds if self._waited <= MAX_WAIT_SECONDS else None


def concerns_everyone(error: ModelError) -> bool:
    """Whether the provider asked for fewer requests, as opposed to failing this one."""
    return error.status in (429, 503, 529) or error.retry_after is not None
