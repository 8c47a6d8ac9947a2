"""Tokens, cache hits and cost."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta

from treadle.core.content import Usage
from treadle.core.errors import UsageError
from treadle.core.text import dollars
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.spend import Grouping as Grouping
from treadle.store.spend import Period as Period
from treadle.store.spend import Totals as Totals
from treadle.store.spend import costliest, grouped, overall

# Each of these accounts for all that was spent.
WHOLE_GROUPINGS: tuple[Grouping, ...] = ("day", "model", "project")


def last_days(days: int | None) -> Period:
    """The local days up to and including today. With None, all of them."""
    return Period((date.today() - timedelta(days - 1)).isoformat()) if days else Period()


def parse_day(text: str) -> date:
    """Reads an ISO date, `today` or `yesterday`."""
    if (ago := {"today": 0, "yesterday": 1}.get(text.strip().lower())) is not None:
        return date.today() - timedelta(ago)
    with suppress(ValueError):
        if 1970 <= (day := date.fromisoformat(text.strip())).year < date.max.year:
            return day
    raise UsageError(f"{text[:80]!r} is not a day", "Write it as 2030-01-31, today or yesterday.")


def one_day(day: date) -> Period:
    return Period(day.isoformat(), day.isoformat())


async def stats(
    runtime: Runtime, groupings: Sequence[Grouping], period: Period
) -> tuple[Totals, dict[Grouping, list[Totals]]]:
    """The total, and its parts by each grouping."""
    return await runtime.db.read(
        lambda tx: (overall(tx, period), {by: grouped(tx, by, period) for by in groupings})
    )


async def costly_sessions(
    runtime: Runtime, period: Period, limit: int
) -> list[tuple[sessions.SessionRow, Totals]]:
    """Lists the root sessions that spent the most in that time, with their children."""
    return await runtime.db.read(
        lambda tx: [(sessions.find(tx, each.name), each) for each in costliest(tx, period, limit)]
    )


async def count_by_status(runtime: Runtime) -> dict[str, int]:
    """Counts the root sessions."""
    return await runtime.db.read(sessions.count_by_status)


def cells(used: Usage | Totals) -> list[str]:
    """Formats input, its cached share, output and cost. A `+` marks a cost that is incomplete."""
    partial = isinstance(used, Totals) and used.unpriced > 0 and used.cost_usd is not None
    hits = f"{used.cached_tokens / (used.input_tokens or 1):.0%}"
    cost = dollars(used.cost_usd) + "+" * partial if used.input_tokens else "none"
    return [f"{used.input_tokens:,}", hits, f"{used.output_tokens:,}", cost]
