"""Tokens, cache hits and cost."""

from collections.abc import Sequence
from datetime import date, timedelta

from treadle.runtime.runtime import Runtime
from treadle.store.stats import Grouping, Totals, grouped, overall


async def stats(
    runtime: Runtime, groupings: Sequence[Grouping], days: int | None = None
) -> tuple[Totals, dict[Grouping, list[Totals]]]:
    """The total, and its parts by each grouping. `days` are local ones, and include today."""
    first = (date.today() - timedelta(days - 1)).isoformat() if days else ""
    return await runtime.db.read(
        lambda tx: (overall(tx, first), {by: grouped(tx, by, first) for by in groupings})
    )
