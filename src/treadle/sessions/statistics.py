"""Tokens, cache hits and cost."""

from collections.abc import Sequence
from datetime import date, timedelta

from treadle.core.content import Usage
from treadle.core.text import dollars
from treadle.runtime.runtime import Runtime
from treadle.store import sessions
from treadle.store.spend import Grouping as Grouping
from treadle.store.spend import Totals, grouped, known_cost_by_loop, overall


async def stats(
    runtime: Runtime, groupings: Sequence[Grouping], days: int | None = None
) -> tuple[Totals, dict[Grouping, list[Totals]]]:
    """The total, and its parts by each grouping. `days` are local ones, and include today."""
    first = (date.today() - timedelta(days - 1)).isoformat() if days else ""
    return await runtime.db.read(
        lambda tx: (overall(tx, first), {by: grouped(tx, by, first) for by in groupings})
    )


async def cost_by_loop(runtime: Runtime, first_day: str) -> dict[str, float]:
    """Sums what each loop is known to have cost since that day, the dearest first."""
    return await runtime.db.read(known_cost_by_loop, first_day)


async def count_by_status(runtime: Runtime) -> dict[str, int]:
    """Counts the root sessions."""
    return await runtime.db.read(sessions.count_by_status)


def cells(used: Usage | Totals) -> list[str]:
    """Formats input, its cached share, output and cost. A `+` marks a cost that is incomplete."""
    partial = isinstance(used, Totals) and used.unpriced > 0 and used.cost_usd is not None
    hits = f"{used.cached_tokens / (used.input_tokens or 1):.0%}"
    cost = dollars(used.cost_usd) + "+" * partial if used.input_tokens else "none"
    return [f"{used.input_tokens:,}", hits, f"{used.output_tokens:,}", cost]
