"""What has been spent, summed."""

from typing import Literal

from treadle.core.content import Value
from treadle.store import spend
from treadle.store.database import Tx

Grouping = Literal["day", "model", "project"]


class Totals(Value, frozen=True):
    # The day, the model or the project.
    name: str
    requests: int
    input_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int
    # The requests whose price is unknown, and those whose counts are our estimate.
    unpriced: int
    estimated: int
    # Of the other requests. None when there are none.
    cost_usd: float | None
    cache_hit_rate: float


_COUNTS = Totals.__struct_fields__[1:-2]
_SUMS = ", ".join(f"coalesce(sum({name}), 0)" for name in (*_COUNTS, "cost_usd"))


def overall(tx: Tx, first_day: str) -> Totals:
    return _totals("total", *tx.one(f"SELECT {_SUMS} FROM spend WHERE day >= ?", first_day))


def grouped(tx: Tx, by: Grouping, first_day: str) -> list[Totals]:
    """Days come in order, and the others with the dearest first."""
    order = {"day": "", "model": "sum(cost_usd) DESC,", "project": "sum(cost_usd) DESC,"}[by]
    rows = tx.all(
        f"SELECT {by}, {_SUMS} FROM spend WHERE day >= ? GROUP BY {by} ORDER BY {order} {by}",
        first_day,
    )
    return [_totals(*row) for row in rows]


def _totals(name: str, *sums: float) -> Totals:
    counts = dict(zip(_COUNTS, map(int, sums), strict=False))
    cost = sums[-1] if counts["unpriced"] < counts["requests"] else None
    rate = counts["cached_tokens"] / (counts["input_tokens"] or 1)
    return Totals(name, **counts, cost_usd=cost, cache_hit_rate=rate)


def costs(tx: Tx, roots: list[str]) -> dict[str, float | None]:
    """With their descendants'. None if a price is unknown, and absent if nothing was spent."""
    if not roots:
        return {}
    rows = tx.all(
        "SELECT root, sum(cost_usd), sum(unpriced) FROM sessions JOIN spend ON session = id "
        f"WHERE root IN ({', '.join('?' * len(roots))}) GROUP BY root",
        *roots,
    )
    return {root: None if unpriced else cost for root, cost, unpriced in rows}


def known_cost_by_loop(tx: Tx, first_day: str) -> dict[str, float]:
    """The dearest first."""
    totals: dict[str, float] = {}
    for budget, cost in tx.all(
        "SELECT budget, sum(cost_usd) FROM spend WHERE day >= ? GROUP BY budget", first_day
    ):
        if name := spend.loop_of(budget):
            totals[name] = totals.get(name, 0.0) + cost
    return dict(sorted(totals.items(), key=lambda item: -item[1]))
