"""The caps on cost beside a run's own limit: the daily ones, and the default of an unattended run.

Many runs share a daily cap: a loop's own, or the one on everything.
"""

from typing import NamedTuple

from msgspec.structs import replace

from treadle.core.content import Usage
from treadle.core.errors import UsageError
from treadle.core.events import SettingsChanged
from treadle.core.grant import UNATTENDED_COST_USD, RunSettings
from treadle.core.keys import Option
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.feature import Feature
from treadle.settings.acp import is_agent
from treadle.settings.options import NO_CAP, with_model
from treadle.store import spend
from treadle.store.database import Tx

DAILY, LOOP_DAILY = "daily_cost", "loop_daily_cost"
# Each is the name of a limit, with the words of its question.
CAPS = {
    DAILY: "Today's budget is spent (`daily_cost` under [budget] in the config).",
    LOOP_DAILY: "The loop has spent today's budget (--daily-cost).",
}
# Each lets one run pass a cap. Its value is that run's budget.
WAIVERS = {limit: Option[str](f"past_{limit}") for limit in CAPS}
OFFER = "It can go on tomorrow, or under a higher cap. Let this one run go past the cap now?"


class Cap(NamedTuple):
    limit: str
    # What is left of it today, and what requests in flight may still take of that.
    left: float
    reserved: list[Usage]

    def exceeded(self, usages: list[Usage]) -> bool:
        """Whether these pass the cap. What has no price, or is free, is never held back."""
        cost = sum(each.cost_usd or 0 for each in usages)
        return bool(usages[-1].cost_usd) and cost > self.left


def may_apply(root: RunSettings, daily: float | None) -> bool:
    return daily is not None or spend.loop_of(root.budget) is not None


def caps_on(tx: Tx, root: RunSettings, daily: float | None) -> list[Cap]:
    """Reads the daily caps that apply. A loop's is read each time, so raising it frees a run."""
    wanted = {DAILY: ("", daily)}
    if name := spend.loop_of(root.budget):
        wanted[LOOP_DAILY] = (spend.loop_prefix(name), spend.daily_cap_of(tx, root.budget))
    caps = []
    for limit, (prefix, most) in wanted.items():
        if most is None or WAIVERS[limit].get(root) == root.budget:
            continue
        reserved = []
        for budget in spend.reserving(tx, prefix):
            spend.settle_orphans(tx, budget)
            reserved += spend.reserved(tx, budget)
        caps.append(Cap(limit, most - spend.cost_today(tx, prefix), reserved))
    return caps


class DefaultCostLimit(Feature):
    """Gives a run that nobody watches a cost limit, where the user has set none.

    A run gets it when a runner first takes it as the daemon's or the fleet's, however it came to be
    so, and keeps it to its end. Unlike `--max-cost`, it refuses no model for want of a price.
    """

    _considered: RunSettings | None = None

    async def open(self) -> None:
        """Sets the limit before any turn, since the run's children may be spending already."""
        await self._apply()

    async def take_turn(self) -> bool:
        """Looks again, since the run may have moved to a model that has a price."""
        await self._apply()
        return False

    async def _apply(self) -> None:
        session, state = self.session, self.session.state
        while self._considered is not state.settings:
            settings, limits = state.settings, state.settings.grant.limits
            is_open = state.unfinished and not state.run.closing
            wanted = is_open and not (limits.uncapped or limits.most_usd)
            # The settings can change while the price table loads.
            if (
                wanted
                and await _is_priced(session.environment, settings)
                and state.settings is settings
            ):
                limits = replace(limits, default_cost_usd=UNATTENDED_COST_USD)
                limited = settings.with_limits(limits)
                await session.commit(SettingsChanged(limited, _said(UNATTENDED_COST_USD)))
            self._considered = settings


async def cost_notice(environment: RunEnvironment, settings: RunSettings) -> str:
    """What to tell whoever leaves this run unattended. Empty if the default does not apply."""
    limits = settings.grant.limits
    if limits.uncapped or limits.cost_usd:
        return ""
    if limits.default_cost_usd:
        return _said(limits.default_cost_usd)
    priced = await _is_priced(environment, settings)
    if priced is None:
        return _said(UNATTENDED_COST_USD, " if its model's price is known")
    return _said(UNATTENDED_COST_USD) if priced else ""


def _said(dollars: float, condition: str = "") -> str:
    return (
        f"Unattended, a run parks at ${dollars:,.0f}{condition}. "
        f'Set max_cost (--max-cost) to another amount, or to "{NO_CAP}".'
    )


async def _is_priced(environment: RunEnvironment, settings: RunSettings) -> bool | None:
    """Whether a model of the run has a price. None if it cannot be opened, as for want of a key."""
    if is_agent(settings.model):
        return False
    for name in (settings.model, *settings.fallbacks):
        try:
            model = environment.models.open(name, with_model(settings, name).base_url)
        except UsageError:
            return None
        if (await model.info()).priced:
            return True
    return False
