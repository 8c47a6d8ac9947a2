"""The daily caps, which many runs share: a loop's own, and the one on everything."""

from typing import NamedTuple

from treadle.core.content import Usage
from treadle.core.grant import RunSettings
from treadle.store import spend
from treadle.store.database import Tx

DAILY, LOOP_DAILY = "daily_cost", "loop_daily_cost"
# Each is the name of a limit, with the words of its question.
CAPS = {
    DAILY: "Today's budget is spent (`daily_cost` under [budget] in the config).",
    LOOP_DAILY: "The loop has spent today's budget (--daily-cost).",
}
OFFER = "It can go on tomorrow, or under a higher cap. Let this one run go past the cap now?"


class Cap(NamedTuple):
    limit: str
    # What is left of it today, and what requests in flight may still take of that.
    left: float
    reserved: list[Usage]

    def exceeded(self, usages: list[Usage]) -> bool:
        """What has no price, or is free, is never held back."""
        cost = sum(each.cost_usd or 0 for each in usages)
        return bool(usages[-1].cost_usd) and cost > self.left


def waiver(limit: str) -> str:
    """The option that lets one run pass a cap. Its value is that run's budget."""
    return f"past_{limit}"


def may_apply(root: RunSettings, daily: float | None) -> bool:
    return daily is not None or spend.loop_of(root.budget) is not None


def caps_on(tx: Tx, root: RunSettings, daily: float | None) -> list[Cap]:
    """A loop's cap is read each time, so raising it frees a run that is parked on it."""
    wanted = {DAILY: ("", daily)}
    if name := spend.loop_of(root.budget):
        wanted[LOOP_DAILY] = (spend.loop_prefix(name), spend.daily_cap_of(tx, name))
    caps = []
    for limit, (prefix, most) in wanted.items():
        if most is None or root.options.get(waiver(limit)) == root.budget:
            continue
        reserved = []
        for budget in spend.reserving(tx, prefix):
            spend.settle_orphans(tx, budget)
            reserved += spend.reserved(tx, budget)
        caps.append(Cap(limit, most - spend.cost_today(tx, prefix), reserved))
    return caps
