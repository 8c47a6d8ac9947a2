"""Gives the model's turn to another agent, when the run names one."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.events import Ending
from treadle.external_agents import conversation
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings import acp

if TYPE_CHECKING:
    from treadle.external_agents.connection import Link


class OtherAgent(Feature):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._link: Link | None = None

    async def take_turn(self) -> bool:
        session = self.session
        settings, config = session.state.settings, session.place.config
        if not acp.is_agent(settings.model):
            return False
        # The protocol's package is slow to import, and a config that names an agent may not use it.
        await asyncio.to_thread(import_module, "acp")
        from treadle.external_agents.connection import Link
        from treadle.external_agents.turn import Turn

        # The grant may have narrowed since the run began.
        agent = acp.agent_for(settings, config.acp, sandbox_required=config.sandbox.required)
        if not await conversation.settle(session):
            return True
        known = conversation.of(session)
        if self._link and not (self._link.alive and self._link.session == known.theirs):
            await self.close()
        if self._link is None:
            self._link = Link(settings.model)
            place = replace(session.place, env=session.pointed(session.place.env))
            await self._link.open(agent, place, session.cwd, known.theirs)
        await Turn(session, self._link).take()
        return True

    async def at_ending(self, status: Ending) -> None:
        """What the user stopped is not asked about in the next run."""
        known = conversation.of(self.session)
        if status == "stopped" and known != known.at_rest():
            await self.session.commit(known.at_rest().noted())

    async def close(self) -> None:
        if self._link:
            await self._link.close()
        self._link = None


def features(session: Session) -> list[Feature]:
    return [OtherAgent(session)]
