"""What every front end can do with loops. Each operation returns data."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from itertools import islice
from typing import Any, Literal

from msgspec.structs import asdict, replace

from treadle.app.arguments import new_id, working_directory
from treadle.app.loops_firing import see_to_run
from treadle.app.loops_keeping import keep_firing as keep_firing
from treadle.app.resolving import settings_for
from treadle.app.supplies import Supplies
from treadle.core.content import Value
from treadle.core.errors import SessionBusy, StoreError, UsageError
from treadle.core.grant import Limits
from treadle.core.text import one_line
from treadle.loops import arrivals, definition, schedule
from treadle.loops.definition import Loop, Mcp, Webhook, loop_in, times_of
from treadle.runtime import budget
from treadle.runtime.driver import Driver
from treadle.runtime.runtime import Runtime
from treadle.settings import options as opt
from treadle.store import firings, loops, sessions, spend
from treadle.store.database import Tx
from treadle.store.firings import Firing
from treadle.store.loops import LoopRow

MAX_WEBHOOK_BYTES = 1_000_000
MAX_TIMES = 1000
SIGNATURE_HEADER = "x-hub-signature-256"
DELIVERY_HEADERS = ("x-github-delivery", "idempotency-key")
HIDDEN = "(hidden)"
HEADS = ("NAME", "STATUS", "FIRES", "NEXT", "LAST")
FIRED_HEADS = ("TIME", "CAUSE", "OUTCOME", "MISSED", "COST", "SESSION", "TEXT")


class BadSignature(UsageError):
    """The delivery is not signed for a webhook of that name, or there is no such webhook."""


class Fired(Value, frozen=True):
    id: str
    loop: str
    cause: str
    at: float
    # While there is a run, its session's status.
    outcome: str
    text: str
    missed: int
    session: str | None
    cost_usd: float | None

    def cells(self) -> tuple[object, ...]:
        what = (schedule.iso(self.at), self.cause, self.outcome, self.missed or "")
        return (*what, dollars(self.cost_usd), self.session or "", one_line(self.text))


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.2f}"


class Standing(Value, frozen=True):
    name: str
    # "done" has no time left to fire at, and "broken" cannot be read.
    status: Literal["active", "paused", "backing-off", "done", "broken"]
    schedule: str
    next: float | None
    failures: int
    notes: str
    last: Fired | None
    # A webhook's secret is hidden here. `definition_of` has it.
    loop: Loop | None

    def cells(self) -> tuple[object, ...]:
        upcoming = schedule.iso(self.next) if self.next else ""
        return (
            self.name,
            self.status,
            self.schedule,
            upcoming,
            self.last.outcome if self.last else "",
        )

    def description(self) -> str:
        facts = (asdict(self.loop) if self.loop else {}) | {"trigger": self.schedule}
        facts |= {"status": self.status, "failures": self.failures, "notes": self.notes}
        return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)


async def add(runtime: Runtime, loop: Loop, supplies: Supplies | None = None) -> Loop:
    """Returns the loop as it is stored."""
    loop = await validated(runtime, loop, supplies)
    await runtime.db.write(loops.add, _first_row(loop))
    return loop


async def edit(runtime: Runtime, loop: Loop, supplies: Supplies | None = None) -> Loop:
    """Replaces the definition of the loop with this name. Its notes and its history stay."""
    loop = await validated(runtime, loop, supplies)

    def work(tx: Tx) -> None:
        before = loops.find(tx, loop.name)
        if loop_in(before).trigger == loop.trigger:
            loops.redefine(tx, replace(definition.row_for(loop, time.time()), due=before.due))
        else:
            loops.redefine(tx, _first_row(loop))

    await runtime.db.write(work)
    return loop


async def reword(runtime: Runtime, name: str, prompt: str, supplies: Supplies | None) -> Loop:
    return await edit(runtime, replace(await definition_of(runtime, name), prompt=prompt), supplies)


def _first_row(loop: Loop) -> LoopRow:
    row = definition.row_for(loop, time.time())
    if times_of(loop) and row.due is None:
        raise UsageError(f"that time has passed: {loop.trigger}", "Give one that is still to come.")
    return row


async def validated(runtime: Runtime, loop: Loop, supplies: Supplies | None = None) -> Loop:
    """Refuses now what would otherwise fail in the night. It stores nothing."""
    loop = definition.checked(loop)
    before = await runtime.db.read(sessions.find, loop.session) if loop.session else None
    if before and before.parent:
        raise UsageError(f"{before.id} is a child session", f"Name its root, {before.root}.")
    cwd = working_directory(before.settings.project if before else loop.cwd)
    place = runtime.place(cwd, supplies.env if supplies else None)
    options = opt.given(loop.options, f"the loop {loop.name}")
    if not before:
        # The daemon's environment is not this one.
        options = opt.merged(opt.from_environment(place.env), options)
    settings = await settings_for(runtime.home, place, cwd, options, before)
    if loop.daily_cost:
        grant = replace(settings.grant, limits=Limits(cost_usd=loop.daily_cost))
        await budget.check_model(place, replace(settings, grant=grant))
    if isinstance(loop.trigger, Mcp) and loop.trigger.server not in place.config.mcp:
        hint = "`treadle mcp list` shows them."
        raise UsageError(f"there is no MCP server {loop.trigger.server!r}", hint)
    return replace(loop, cwd=str(cwd), options=dict(options), session=before.id if before else None)


async def definition_of(runtime: Runtime, name: str) -> Loop:
    return loop_in(await runtime.db.read(loops.find, name))


async def listed(runtime: Runtime) -> list[Standing]:
    return await runtime.db.read(lambda tx: [_standing(tx, row) for row in loops.select(tx)])


async def standing(runtime: Runtime, name: str) -> Standing:
    return await runtime.db.read(lambda tx: _standing(tx, loops.find(tx, name)))


def _standing(tx: Tx, row: LoopRow) -> Standing:
    last = next((fired(tx, each) for each in firings.history(tx, row.name, 1)), None)
    past = (row.failures, row.notes, last)
    try:
        loop = loop_in(row)
    except StoreError as error:
        return Standing(row.name, "broken", error.message, None, *past, None)
    if isinstance(loop.trigger, Webhook):
        loop = replace(loop, trigger=Webhook(HIDDEN))
    status: Any = "backing-off" if row.rests_until > time.time() else "active"
    status = "paused" if row.paused else "done" if times_of(loop) and not row.due else status
    upcoming = max(row.due, row.rests_until) if row.due and not row.paused else None
    return Standing(row.name, status, str(loop.trigger), upcoming, *past, loop)


def fired(tx: Tx, firing: Firing) -> Fired:
    row = sessions.get(tx, firing.session or "") if firing.outcome == "running" else None
    outcome = row.status if row else firing.outcome
    usage = spend.total(tx, firing.budget) if firing.session else None
    cost = usage.cost_usd if usage and usage.tokens else 0.0
    about = (firing.id, firing.loop, firing.cause, firing.at)
    return Fired(*about, outcome, firing.text, firing.missed, firing.session, cost)


async def history(runtime: Runtime, name: str, limit: int = 20) -> list[Fired]:
    """Newest first."""

    def work(tx: Tx) -> list[Fired]:
        return [fired(tx, each) for each in firings.history(tx, loops.find(tx, name).name, limit)]

    return await runtime.db.read(work)


async def upcoming(runtime: Runtime, name: str, after: float, count: int) -> list[str]:
    """ISO times with offsets. A loop that events fire has none."""
    timed = times_of(await definition_of(runtime, name))
    found = islice(schedule.times(timed, after), min(count, MAX_TIMES)) if timed else ()
    return [schedule.iso(at, timed) for at in found]


async def pause(runtime: Runtime, name: str) -> None:
    """A run that has begun goes on."""
    await runtime.db.write(lambda tx: loops.update(tx, loops.find(tx, name).name, paused=1))


async def resume(runtime: Runtime, name: str) -> None:
    """Also ends a back-off. Recurring times that came during a pause are not made up for."""

    def work(tx: Tx) -> None:
        row = loops.find(tx, name)
        later = definition.row_for(loop_in(row), time.time()).due if row.paused else None
        loops.update(tx, row.name, paused=0, failures=0, rests_until=0.0, due=later or row.due)

    await runtime.db.write(work)


async def remove(runtime: Runtime, name: str) -> None:
    """A run that has begun goes on, and findings stay in the inbox."""

    def work(tx: Tx) -> None:
        row = loops.find(tx, name)
        for firing in firings.open_of(tx, row.name):
            if firing.outcome != "running":
                firings.end(tx, firing.id, "skipped", "the loop was removed", time.time())
        loops.delete(tx, row.name)

    await runtime.db.write(work)


async def run_now(runtime: Runtime, name: str, supplies: Supplies | None = None) -> Driver | Fired:
    """Fires once in this runner, even if the loop is paused. A record means that no run began."""
    holder, home = runtime.db.holder, runtime.keepers.home

    def take(tx: Tx) -> Firing:
        row, now = loops.find(tx, name), time.time()
        for begun in firings.open_of(tx, row.name):
            if begun.outcome == "checking" and not tx.alive(begun.holder):
                firings.update(tx, begun.id, holder=holder)
                return begun
            if begun.outcome != "queued":
                raise _busy(begun)
        firing = arrivals.new_firing(row.name, "manual", new_id(), now)
        firings.add(tx, firing := replace(firing, outcome="checking", holder=holder, home=home))
        return firing

    firing = await runtime.db.write(take)
    driver = await see_to_run(runtime, firing, supplies or Supplies())
    return driver or await runtime.db.read(
        lambda tx: fired(tx, firings.get(tx, firing.id) or firing)
    )


def _busy(firing: Firing) -> SessionBusy:
    id = firing.session
    hint = f"Carry it on with `treadle resume {id}`, or end it with `treadle stop {id}`."
    return SessionBusy(f"the loop {firing.loop} has an unfinished firing", hint if id else "")


async def fire_webhook(
    runtime: Runtime, name: str, body: bytes, headers: Mapping[str, str]
) -> Literal["queued", "skipped", "duplicate"]:
    """Records a signed delivery, once. `keep_firing` starts its run.

    Raises `BadSignature` for an unknown name too, so that a stranger learns nothing of the loops.
    """
    if len(body) > MAX_WEBHOOK_BYTES:
        raise UsageError(f"the body is over {MAX_WEBHOOK_BYTES:,} bytes")
    said = {header.lower(): value.strip() for header, value in headers.items()}
    row = await runtime.db.read(loops.get, name)
    loop = loop_in(row) if row else None
    if not (loop and _is_signed(loop, body, said.get(SIGNATURE_HEADER, ""))):
        hint = "X-Hub-Signature-256 is sha256= and the body's HMAC under the loop's secret."
        raise BadSignature("the signature does not fit a webhook of this name", hint)
    delivery = next(filter(None, map(said.get, DELIVERY_HEADERS)), "")
    key = hashlib.sha256(delivery.encode(errors="replace") or body).hexdigest()
    text = runtime.place(None).clean_text(body.decode(errors="replace"))
    firing = arrivals.new_firing(loop.name, "webhook", key, time.time(), text)
    landed = await runtime.db.write(arrivals.arrive, loop, firing)
    return "duplicate" if landed is None else "skipped" if landed.ended else "queued"


def _is_signed(loop: Loop, body: bytes, signature: str) -> bool:
    if not isinstance(loop.trigger, Webhook):
        return False
    expected = "sha256=" + hmac.new(loop.trigger.secret.encode(), body, "sha256").hexdigest()
    return hmac.compare_digest(expected.encode(), signature.lower().encode(errors="replace"))
