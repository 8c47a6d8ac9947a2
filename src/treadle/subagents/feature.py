"""Offers `job` to every session, and `agent` to those that may still have children."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.subagents.agent_tool import Agent
from treadle.subagents.job_tool import JobTool
from treadle.tools.base import Tool


class Agents(Feature):
    async def open(self) -> None:
        session = self.session
        self._tools: list[Tool[Any]] = [JobTool(session)]
        if session.row.depth < session.place.config.agents.depth:
            self._tools.append(Agent(session))

    def tools(self) -> Sequence[Tool[Any]]:
        return self._tools

    def prompt(self) -> str:
        if self.session.row.kind != "agent":
            return ""
        return Path(__file__).with_name("child.md").read_text().strip()


def features(session: Session) -> list[Feature]:
    return [Agents(session)]
