"""Gives the model's turn to another agent, when the run names one."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.events import Ending
from treadle.external_agents import conversation
from treadle.external_agents.conversation import CONVERSATION
from treadle.runtime.feature import Feature
from treadle.settings import acp

if TYPE_CHECKING:
    from treadle.external_agents.connection import AgentConnection


class ExternalAgent(Feature):
    _connection: "AgentConnection | None" = None

    async def take_turn(self) -> bool:
        session = self.session
        settings, config = session.state.settings, session.environment.config
        if not acp.is_agent(settings.model):
            return False
        # The protocol's package is slow to import, and a config that names an agent may not use it.
        await asyncio.to_thread(import_module, "acp")
        from treadle.external_agents.connection import AgentConnection
        from treadle.external_agents.turn import AgentTurn

        # The grant may have narrowed since the run began.
        agent = acp.agent_for(settings, config.acp, sandbox_required=config.sandbox.required)
        if not await conversation.recover_turn(session):
            return True
        theirs = conversation.current(session).theirs
        if self._connection and not (self._connection.alive and self._connection.session == theirs):
            await self.close()
        if self._connection is None:
            self._connection = AgentConnection(settings.model)
            environment = replace(session.environment, env=session.pointed(session.environment.env))
            await self._connection.open(agent, environment, session.cwd, theirs)
        await AgentTurn(session, self._connection).take()
        return True

    async def at_ending(self, status: Ending) -> None:
        """Closes a turn that the user stopped, so that the next run does not ask about it."""
        known = conversation.current(self.session)
        if status == "stopped" and known != known.at_rest():
            await self.session.commit(CONVERSATION.event(known.at_rest()))

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
        self._connection = None
