"""Offers the plug-ins' tools, and warns of the plug-ins that are broken."""

import asyncio
from collections.abc import Sequence
from typing import Any

from treadle.core.live import Notice
from treadle.runtime.feature import Feature
from treadle.runtime.session import Session
from treadle.settings import plugins
from treadle.tools.base import Tool


class PluginTools(Feature):
    _tools: Sequence[Tool[Any]] = ()

    async def open(self) -> None:
        loaded = await asyncio.to_thread(plugins.load, self.session.place.config.plugins)
        self._tools = [each for each in loaded.tools if isinstance(each, Tool)]
        unfit = [
            f"A plug-in's tool, {each!r}, was left out: it is not decorated with @treadle.tool."
            for each in loaded.tools
            if not isinstance(each, Tool)
        ]
        if not self.session.row.parent:
            for warning in (*loaded.warnings, *unfit):
                self.session.show(Notice(self.session.place.clean_text(warning)))

    def tools(self) -> Sequence[Tool[Any]]:
        return self._tools


def features(session: Session) -> list[Feature]:
    return [PluginTools(session)]
