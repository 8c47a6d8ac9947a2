"""What the web page's lists read, at a cost that follows the page and not the store."""

from treadle.store import sessions, spend
from treadle.store.database import Tx
from treadle.store.sessions import SessionRow


def recent(tx: Tx, skip: int, limit: int, kind: str | None = None) -> list[SessionRow]:
    """A page of `sessions.roots`."""
    return sessions.select(
        tx,
        "WHERE parent IS NULL AND kind != ? AND kind = coalesce(?, kind) "
        "ORDER BY updated DESC LIMIT ? OFFSET ?",
        *(sessions.CONSULT, kind, limit, skip),
    )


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
