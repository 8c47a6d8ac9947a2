"""The page of spend: the last days or any one day, against the daily caps."""

from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated

import msgspec
from aiohttp import web

from treadle.core.errors import UsageError
from treadle.loops import queries as loops
from treadle.runtime.runtime import Runtime
from treadle.server.routing import HttpCall
from treadle.server.web.rendering import page, respond
from treadle.sessions import statistics

Days = Annotated[int, msgspec.Meta(ge=1, le=366)]
COSTLY_SHOWN = 10


async def spend_page(call: HttpCall, days: Days = 30, day: str = "") -> web.Response:
    runtime, today = call.runtime, date.today()
    chosen = statistics.parse_day(day) if day.strip() else None
    period = statistics.one_day(chosen) if chosen else statistics.last_days(days)
    total, parts = await statistics.stats(runtime, ["day", "model", "project", "loop"], period)
    spent = {each.name: each for each in parts["day"]}
    calendar = ((today - timedelta(ago)).isoformat() for ago in reversed(range(days)))
    return respond(
        "spend",
        total=total,
        parts=parts,
        days=days,
        day=chosen,
        today=today,
        one_day=timedelta(1),
        daily={name: spent.get(name) for name in calendar},
        cap=_daily_cap(runtime),
        loop_caps={
            each.name: each.loop and each.loop.daily_cost for each in await loops.listed(runtime)
        },
        costly=await statistics.costly_sessions(runtime, period, COSTLY_SHOWN),
    )


def _daily_cap(runtime: Runtime) -> float | None:
    """Reads the cap of the user's config. A mistake in that file does not hide the spend."""
    with suppress(UsageError):
        return runtime.environment(runtime.home).config.budget.daily_cost
    return None


ROUTES = [page("/spend", spend_page)]
