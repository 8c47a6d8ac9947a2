"""Waits for a provider that is down.

A request retries by itself for a few seconds. After that the wait is the session's: it is a note in
the log, so any runner can take it over, and it holds no slot, reservation or connection. An
unattended run waits for a day, parked as `queued` so that its time limit stands still. A run that
somebody watches waits for ten minutes.
"""

import re
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from typing import TypeVar

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.core.keys import Note
from treadle.core.live import Retrying
from treadle.core.mail import Change, Compact
from treadle.core.next_action import OUTAGE
from treadle.core.state import State
from treadle.models.retries import MAX_DELAY_SECONDS, MAX_WAIT_SECONDS, Outage
from treadle.runtime.concurrency import Signal
from treadle.runtime.session import Session
from treadle.settings.options import provider_of
from treadle.store import alerts, sessions
from treadle.store.database import Tx
from treadle.store.events import select_events
from treadle.store.sessions import OUTAGE_OBSTACLE
from treadle.util.backoff import jittered

T = TypeVar("T")

# How long a request retries by itself.
QUICK_SECONDS = 4.0
FOREGROUND_SECONDS = 10 * 60
UNATTENDED_SECONDS = 24 * 3600
ALERT_SECONDS = 10 * 60
# Each delay is this share of the wait so far, so a run goes on soon after a short outage.
DELAY_SHARE = 0.25
SHORTEST_DELAY_SECONDS = 1
LONGEST_DELAY_SECONDS = 5 * 60
# No attempt stalls for longer. Beyond that, the machine was asleep or its clock has jumped.
LONGEST_ATTEMPT_SECONDS = 30 * 60
# In the words of curl and git, of the C library, and of `gh`.
_OFFLINE = (
    "could not resolve host|temporary failure in name resolution|network is (unreachable|down)"
    "|error connecting to .+\ncheck your internet connection"
)


class Clock:
    """The time by which outages are measured. The soak puts a faster one in its place."""

    def now(self) -> float:
        return time.time()

    async def wait(self, signal: Signal, seconds: float) -> None:
        await signal.wait(seconds)


clock = Clock()


class OutageWait(Value, frozen=True):
    """The note of an outage, as of the latest attempt."""

    reason: str
    unattended: bool
    # When the attempt failed, under which lease, and how long after it the next is due.
    at: float
    epoch: int
    delay: float = 0.0
    attempts: int = 0
    waited: float = 0.0
    # The part of that which the provider asked for, by naming a reset time.
    excused: float = 0.0
    # The session's replies when it began. One more ends it.
    replies: int = 0


WAIT = Note[OutageWait](OUTAGE)


def patience(session: Session) -> float:
    """How long a request may retry by itself."""
    return 0 if WAIT.get(session.state) else QUICK_SECONDS


def extended(before: OutageWait | None, error: ModelError, now: OutageWait) -> OutageWait:
    """The wait once another attempt has failed, with no delay yet. `now` is a wait begun anew."""
    waited, attempts = (error.took, error.attempts) if isinstance(error, Outage) else (0.0, 1)
    excused = 0.0
    # Whoever resumes a run in the foreground has not been waiting.
    if before and (now.unattended or before.epoch == now.epoch):
        attempt = LONGEST_ATTEMPT_SECONDS if before.epoch == now.epoch else 0
        waited = before.waited + min(max(now.at - before.at, 0), before.delay + attempt)
        excused, attempts = min(before.excused, waited), before.attempts + attempts
    return replace(now, waited=waited, excused=excused, attempts=attempts)


def delay_after(waited: float, longest: float = LONGEST_DELAY_SECONDS) -> float:
    return jittered(min(max(waited * DELAY_SHARE, SHORTEST_DELAY_SECONDS), longest))


def is_offline(output: str) -> bool:
    """Whether a program's output says that this machine has no network."""
    return bool(re.search(_OFFLINE, output, re.IGNORECASE))


def delayed(wait: OutageWait, error: ModelError | None) -> OutageWait | None:
    """The wait with its next delay, or None if it has gone on for as long as it may."""
    stated = error.retry_after if error else None
    if stated and isinstance(error, Outage) and error.resets:
        fits = wait.waited + stated <= MAX_WAIT_SECONDS
        excused = wait.excused + stated
        return replace(wait, delay=stated, excused=excused) if fits else None
    if wait.unattended:
        left, longest = UNATTENDED_SECONDS - wait.waited, LONGEST_DELAY_SECONDS
    else:
        left, longest = FOREGROUND_SECONDS - wait.waited + wait.excused, MAX_DELAY_SECONDS
    delay = min(max(delay_after(wait.waited, longest), stated or 0), left)
    return replace(wait, delay=delay) if left > 0 else None


async def wait_after(session: Session, error: ModelError) -> OutageWait:
    root = await session.runtime.db.read(sessions.find, session.row.root)
    reason, state = session.environment.clean_text(error.message), session.state
    now = OutageWait(reason, root.detached, clock.now(), session.epoch, replies=state.reply_count)
    return extended(WAIT.get(state), error, now)


async def can_pass(session: Session, error: ModelError, wait: OutageWait) -> bool:
    """Whether to wait. A user who is there would rather hear of a wrong address or key at once."""
    if not isinstance(error, Outage):
        return False
    if wait.unattended or not (error.unreached or error.keyless):
        return True
    if error.keyless:
        return False
    settings = session.state.settings
    address = (provider_of(settings.model), settings.base_url)
    return await session.runtime.db.read(_has_answered, {session.id, session.row.root}, address)


def _has_answered(tx: Tx, ids: set[str], address: tuple[str, str | None]) -> bool:
    for id in ids:
        in_use = None
        for record in select_events(tx, id, ("run_started", "settings_changed", "reply"), ()):
            match record.event:
                case ev.RunStarted(settings) | ev.SettingsChanged(settings):
                    in_use = (provider_of(settings.model), settings.base_url)
                case _ if in_use == address:
                    return True
    return False


async def record(session: Session, wait: OutageWait, *events: ev.Event) -> None:
    """Commits the wait together with `events`. A listing has the reason from the sessions' rows."""
    said = f"{OUTAGE_OBSTACLE}: {wait.reason}"
    before = WAIT.get(session.state)
    text = said if wait.delay and not (before and before.delay) else ""

    def mark(tx: Tx) -> None:
        for id in {session.id, session.row.root}:
            sessions.set_obstacle(tx, id, said)

    await session.commit(WAIT.event(wait, text), *events, also=mark)
    if wait.delay:
        session.show(Retrying(wait.attempts, wait.delay, wait.reason))


def is_over(state: State) -> bool:
    wait = WAIT.get(state)
    return bool(wait and (state.run.closing or wait.replies != state.reply_count))


async def end(session: Session) -> None:
    root = session.row.root
    above = session.runtime.drivers.get(root) if session.row.parent else None

    def root_waits(tx: Tx) -> bool:
        if session.row.parent and session.runtime.is_worker:
            notes = select_events(tx, root, (), [WAIT.name], after=sessions.find(tx, root).run_seq)
            return any(isinstance(n.event, ev.Noted) and n.event.value for n in notes[-1:])
        return bool(above and WAIT.get(above.session.state))

    def unmark(tx: Tx) -> None:
        sessions.set_obstacle(tx, session.id, None)
        children_wait = any(row.obstacle and row.parent for row in sessions.tree(tx, root))
        if not (children_wait or root_waits(tx)):
            sessions.set_obstacle(tx, root, None)
            alerts.resolve(tx, root, "outage")

    wait = WAIT.get(session.state)
    text = "the provider is back" if wait and wait.delay and not session.state.run.closing else ""
    await session.commit(WAIT.event(None, text), also=unmark)


def given_up(error: ModelError, wait: OutageWait) -> ModelError:
    minutes = round(wait.waited / 60)
    span = f"{minutes // 60} hours" if minutes >= 120 else f"{minutes} minutes"
    message = f"{error.message} (still so after {span})" if minutes > 1 else error.message
    return ModelError(error.fault, message, error.hint, status=error.status)


async def take_step(session: Session, ask: Callable[[], Awaitable[None]]) -> None:
    """Asks again for as long as `ask` records an outage, or until the driver has mail to act on."""
    state = session.state

    async def failed() -> bool:
        before = WAIT.get(state)
        await ask()
        return WAIT.get(state) not in (None, before)

    def has_news() -> bool:
        mail = (isinstance(item.body, Change | Compact) for item in session.mail)
        return session.steered.is_set() or any(mail) or state.settings is not settings

    # After a take-over or a steer the first attempt comes at once.
    untried = WAIT.get(state)
    if not (untried or await failed()):
        return
    with session.idle(lambda: _stuck(state)):
        if untried and not await failed():
            return
        while True:
            settings = state.settings
            if not (await _rest(session, has_news) and await failed()):
                return


async def outlast(session: Session, send: Callable[[float], Awaitable[T]]) -> T:
    """Sends a request that is no step, however often it takes. `send` is given its patience."""
    state = session.state

    def has_news() -> bool:
        return not WAIT.get(state) or state.settings is not settings

    with ExitStack() as waiting:
        for attempt in count():
            try:
                answer = await send(patience(session))
                break
            except Outage as error:
                so_far = await wait_after(session, error)
                wait = delayed(so_far, error)
                if not (wait and await can_pass(session, error, so_far)):
                    raise given_up(error, so_far) from None
            # Not before: it would hide that the request is stuck on a spent budget.
            if not attempt:
                waiting.enter_context(session.idle(lambda: _stuck(state)))
            # Requests that fail side by side share one wait.
            before = WAIT.get(state)
            if not before or not before.at <= wait.at < before.at + before.delay:
                await record(session, wait)
            settings = state.settings
            await _rest(session, has_news)
    if WAIT.get(state):
        await end(session)
    return answer


def _stuck(state: State) -> str | None:
    wait = WAIT.get(state)
    return OUTAGE if wait and wait.unattended else None


async def _rest(session: Session, has_news: Callable[[], bool]) -> bool:
    """Waits until the next attempt is due. False means that news came first."""
    if (wait := WAIT.get(session.state)) is None:
        return True
    alert_due = wait.unattended
    while not has_news():
        passed = clock.now() - wait.at
        # A clock that has been set back must not stretch the delay.
        if passed < 0:
            return True
        until_alert = ALERT_SECONDS - wait.waited - passed
        if alert_due and until_alert <= 0:
            alert_due = False
            text = f"The run is {OUTAGE_OBSTACLE}, and goes on by itself when that is back"
            text += f": {wait.reason}"
            await session.runtime.db.write(alerts.file, session.row.root, "outage", text)
        elif (left := wait.delay - passed) > 0:
            await clock.wait(session.changed, min(left, until_alert) if alert_due else left)
        else:
            return True
    return False
