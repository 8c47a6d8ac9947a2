"""Every request to a model goes through here, so that a whole tree spends from one budget.

Under a cap, the most that a request can cost is reserved in the store before it is sent. Requests
that run side by side therefore cannot overshoot together. A request gets its model's full output
limit if there is headroom, but one that others may run beside takes only a share of that.
"""

import asyncio
import bisect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.content import Usage
from treadle.core.errors import ModelError, StoreError, UsageError
from treadle.core.events import Event, Reply
from treadle.core.grant import Limits, RunSettings
from treadle.models.apis.base import Show
from treadle.models.model import Model
from treadle.models.model_info import ModelInfo
from treadle.models.request import Exchange, ModelRequest
from treadle.runtime import cost_caps
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.session import Session
from treadle.settings import acp
from treadle.store import sessions, spend
from treadle.store.database import Database, Tx

# An output limit that every model accepts. No share is smaller, and no model writes more a minute.
USUAL_OUTPUT = 16_000
USUAL_OUTPUT_SECONDS = 60
# No reply is longer, whatever the model.
LONGEST_OUTPUT = 1_000_000
# The free headroom is divided by this, plus the number of requests in flight.
SHARES = 4
# With headroom for less than this, the budget counts as spent.
LEAST_OUTPUT = 64
# With headroom for less than this, a request waits for other reservations to settle.
SCANT_OUTPUT = 4000
# Another process's settlements and a raised limit are noticed this late at most.
RECHECK_SECONDS = 0.5


class Headroom(NamedTuple):
    # The output that was reserved, or 0.
    output: int
    # The limit that leaves no headroom even once the others have settled.
    spent: str | None = None


def capped(limits: Limits) -> bool:
    return limits.tokens is not None or limits.cost_usd is not None


async def check_priced(model: Model, limits: Limits) -> None:
    if limits.cost_usd is not None and not (await model.info()).priced:
        provider, _, name = model.name.partition("/")
        raise UsageError(
            f"a cost limit needs a price, and none is known for {model.name}",
            "Use --max-tokens, or put its dollars for a million tokens in the config: "
            "`price = { input = 3, output = 15 }` "
            f'under `[providers.{provider}.models."{name}"]`.',
        )


async def check_model(environment: RunEnvironment, settings: RunSettings) -> None:
    """Refuses a model that cannot be used, or that cannot be held to the run's grant."""
    if acp.is_agent(settings.model):
        acp.agent_for(
            settings, environment.config.acp, sandbox_required=environment.config.sandbox.required
        )
    else:
        model = environment.models.open(settings.model, settings.base_url)
        await check_priced(model, settings.grant.limits)
        has_cost_limit = settings.grant.limits.cost_usd is not None
        if has_cost_limit and settings.tier == "priority" and not model.has_own_price:
            raise UsageError(
                f"a cost limit needs a price, and none is known for {model.name} "
                "at the priority tier",
                "Use --max-tokens, or give the model that tier's `price` in the config.",
            )


async def complete(
    session: Session,
    model: Model,
    request: ModelRequest,
    record: Callable[[Reply], Sequence[Event]],
    show: Show = lambda event: None,
    purpose: str = "step",
    call: str | None = None,
    optional: bool = False,
) -> Reply:
    """Asks the model, then commits its cost together with the events that `record` makes.

    `purpose`, and the `call` whose code asks, are only for the features that watch. An
    `optional` request that the budget has no room for raises `ModelError`, and parks nothing.
    """
    db, settings = session.runtime.db, session.state.settings
    charge = spend.Charge(settings.budget, session.id, settings.project, model.name, Usage())
    root, daily = await _root_settings(session), session.environment.config.budget.daily_cost
    shared = (
        await db.write(cost_caps.caps_on, root, daily) if cost_caps.may_apply(root, daily) else []
    )
    is_capped = shared or capped(root.grant.limits) or root.grant.limits.most_usd
    reservation = os.urandom(8).hex() if is_capped else None

    def settle(tx: Tx) -> None:
        spend.add(tx, replace(charge, usage=reply.usage))
        if reservation:
            spend.release(tx, reservation)

    def watch(exchange: Exchange) -> None:
        for feature in session.feature_set.using("observe_exchange"):
            feature.observe_exchange(exchange, purpose, call)

    sent, counting = False, None
    try:
        if reservation:
            info = await model.info()
            most = Usage(model.estimate_input(request), output_tokens=_full_output(request, info))
            wanted = replace(charge, usage=most)
            output = await _reserve(session, model, wanted, reservation, optional=optional)
            if output < most.output_tokens:
                request = replace(request, max_output=_within_window(output, most, info))
            if output > USUAL_OUTPUT:
                granted = replace(charge, usage=replace(most, output_tokens=output))
                counting = asyncio.create_task(_count_on(db, reservation, granted, info))
        sent = True
        reply = await model.complete(request, show, watch)
        await session.commit(*record(reply), also=settle)
    except BaseException as error:
        if reservation:
            cut_off = sent and isinstance(error, asyncio.CancelledError)
            await db.write(spend.settle_at_estimate if cut_off else spend.release, reservation)
        raise
    finally:
        if counting:
            counting.cancel()
        if reservation:
            session.runtime.budget_changed.fire()
    return reply


async def _root_settings(session: Session) -> RunSettings:
    """The root's settings as they are now: a resume may have changed its limits."""
    if not session.state.settings.delegated:
        return session.state.settings
    root = await session.runtime.db.read(sessions.find, session.row.root)
    return root.settings


def _full_output(request: ModelRequest, info: ModelInfo) -> int:
    """The most that the model can write, if the budget sets it no limit."""
    most = info.max_output or info.context_window or LONGEST_OUTPUT
    return min(most, request.max_output or most)


def _within_window(output: int, usage: Usage, info: ModelInfo) -> int:
    """Lowers an output limit to what the window has left, since some providers refuse more."""
    if info.context_window is None:
        return output
    return min(output, max(info.context_window - 2 * usage.input_tokens, USUAL_OUTPUT))


def _with_output(usage: Usage, output: int, info: ModelInfo) -> Usage:
    usage = replace(usage, output_tokens=output)
    return replace(usage, cost_usd=info.cost(usage))


def _reservation(granted: spend.Charge, info: ModelInfo, written: int) -> spend.Charge:
    output = granted.usage.output_tokens
    most = _with_output(granted.usage, output, info)
    so_far = _with_output(most, written, info) if written < output else None
    return replace(granted, usage=most, so_far=so_far)


async def _count_on(db: Database, id: str, granted: spend.Charge, info: ModelInfo) -> None:
    """Raises a reservation's estimate each minute, to what the model has had time to write."""
    for written in range(USUAL_OUTPUT, granted.usage.output_tokens, USUAL_OUTPUT):
        await asyncio.sleep(USUAL_OUTPUT_SECONDS)
        # The request's own commit reports a store that fails.
        with suppress(StoreError):
            most = _reservation(granted, info, written + USUAL_OUTPUT)
            await db.write(spend.update_reservation, id, most)


async def _reserve(
    session: Session, model: Model, wanted: spend.Charge, id: str, *, optional: bool
) -> int:
    db, info, state = session.runtime.db, await model.info(), session.state
    # Nothing else spends from this budget before the reply has come.
    alone = not (state.settings.delegated or state.calls or state.open_jobs)

    async def attempt() -> Headroom:
        root, daily = await _root_settings(session), session.environment.config.budget.daily_cost
        await check_priced(model, root.grant.limits)
        return await db.write(_reserve_what_fits, id, db.holder, wanted, root, daily, info, alone)

    headroom = await attempt()
    if not headroom.output and optional:
        raise ModelError("quota", "the run's budget has no room for another request")
    if not headroom.output:
        with session.idle(lambda: headroom.spent):
            while not headroom.output:
                await session.runtime.budget_changed.wait(RECHECK_SECONDS)
                headroom = await attempt()
                session.changed.fire()
    return headroom.output


def _reserve_what_fits(
    tx: Tx,
    id: str,
    holder: str,
    wanted: spend.Charge,
    root: RunSettings,
    daily: float | None,
    info: ModelInfo,
    alone: bool = False,
) -> Headroom:
    limits, shared = root.grant.limits, cost_caps.caps_on(tx, root, daily)
    spend.settle_orphans(tx, wanted.budget)
    others = spend.reserved(tx, wanted.budget)
    spent = replace(spend.total(tx, wanted.budget), cost_usd=spend.known_cost(tx, wanted.budget))

    def most(output: int) -> Usage:
        return _with_output(wanted.usage, output, info)

    def is_too_much(output: int, sharing: bool = False) -> bool:
        def share(in_flight: Sequence[Usage]) -> Usage:
            return most(output * (SHARES + len(in_flight)) if sharing else output)

        over_a_cap = any(cap.exceeded([*cap.reserved, share(cap.reserved)]) for cap in shared)
        own = most(output) if alone else share(others)
        return over_a_cap or bool(_exceeded(limits, [spent, *others, own]))

    output = full = wanted.usage.output_tokens
    if is_too_much(full, sharing=True):
        least = most(min(full, LEAST_OUTPUT))
        reached = (cap.limit for cap in shared if cap.exceeded([least]))
        if limit := _exceeded(limits, [spent, least]) or next(reached, None):
            return Headroom(0, limit)
        output = _largest(min(full, USUAL_OUTPUT), is_too_much)
        # A model whose limit is not known might refuse more than the usual.
        if info.max_output:
            output = max(output, _largest(full, partial(is_too_much, sharing=True)))
        if (others or any(cap.reserved for cap in shared)) and output < min(full, SCANT_OUTPUT):
            return Headroom(0)
    granted = replace(wanted, usage=replace(wanted.usage, output_tokens=output))
    spend.reserve(tx, id, holder, _reservation(granted, info, USUAL_OUTPUT))
    return Headroom(output)


def _largest(most: int, is_too_much: Callable[[int], bool]) -> int:
    if not is_too_much(most):
        return most
    return bisect.bisect(range(1, most), False, key=is_too_much)


def _exceeded(limits: Limits, usages: Sequence[Usage]) -> str | None:
    """The name of a limit that these pass together."""
    if limits.tokens is not None and sum(each.tokens for each in usages) > limits.tokens:
        return "tokens"
    cost = sum(each.cost_usd or 0 for each in usages)
    return "cost_usd" if limits.most_usd and cost > limits.most_usd else None
