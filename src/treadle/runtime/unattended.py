"""The cost limit of a run that nobody watches, where the user has set none.

A run gets it when a runner first takes it as the daemon's or the fleet's, however it came to be
so, and keeps it to its end. Unlike `--max-cost`, it refuses no model for want of a price.
"""

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.events import SettingsChanged
from treadle.core.grant import UNATTENDED_COST_USD, RunSettings
from treadle.runtime.environment import Place
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings.acp import is_agent
from treadle.settings.options import NO_CAP, with_model


class DefaultCostLimit(Feature):
    _considered: RunSettings | None = None

    async def open(self) -> None:
        """It does not wait for a turn, since the run's children may be spending already."""
        await self._apply()

    async def take_turn(self) -> bool:
        """The run may have moved to a model that has a price."""
        await self._apply()
        return False

    async def _apply(self) -> None:
        session, state = self.session, self.session.state
        while self._considered is not state.settings:
            settings, limits = state.settings, state.settings.grant.limits
            is_open = state.unfinished and not state.run.closing
            wanted = is_open and not (limits.uncapped or limits.most_usd)
            # The settings can change while the price table loads.
            if wanted and await _is_priced(session.place, settings) and state.settings is settings:
                limits = replace(limits, default_cost_usd=UNATTENDED_COST_USD)
                limited = replace(settings, grant=replace(settings.grant, limits=limits))
                await session.commit(SettingsChanged(limited, _said(UNATTENDED_COST_USD)))
            self._considered = settings


async def cost_notice(place: Place, settings: RunSettings) -> str:
    """What to tell whoever leaves this run unattended. Empty if the default does not apply."""
    limits = settings.grant.limits
    if limits.uncapped or limits.cost_usd:
        return ""
    if limits.default_cost_usd:
        return _said(limits.default_cost_usd)
    priced = await _is_priced(place, settings)
    if priced is None:
        return _said(UNATTENDED_COST_USD, " if its model's price is known")
    return _said(UNATTENDED_COST_USD) if priced else ""


def _said(dollars: float, condition: str = "") -> str:
    return (
        f"Unattended, a run parks at ${dollars:,.0f}{condition}. "
        f'Set max_cost (--max-cost) to another amount, or to "{NO_CAP}".'
    )


async def _is_priced(place: Place, settings: RunSettings) -> bool | None:
    """None where the model cannot be opened, as when only the workers have its key."""
    if is_agent(settings.model):
        return False
    for name in (settings.model, *settings.fallbacks):
        try:
            model = place.models.open(name, with_model(settings, name).base_url)
        except UsageError:
            return None
        if (await model.facts()).priced:
            return True
    return False


def features(session: Session) -> list[Feature]:
    return [DefaultCostLimit(session)]
