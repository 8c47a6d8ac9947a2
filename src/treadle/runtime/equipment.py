"""A session's features, and the tools and the system prompt that they add up to."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.core.content import ToolSpec
from treadle.core.grant import RunSettings
from treadle.models.codec import encode
from treadle.runtime.feature import Feature
from treadle.tools.base import Tool

if TYPE_CHECKING:
    from treadle.runtime.session import Session


@cache
def _base_prompt() -> str:
    return Path(__file__).with_name("prompt.md").read_text().strip()


class Equipment:
    def __init__(self, session: "Session") -> None:
        self._session = session
        # Those that are open.
        self.features: list[Feature] = []
        self._using: dict[str, list[Feature]] = {}
        # Every tool there is, and those of them that the grant lets the model call.
        self.known: dict[str, Tool[Any]] = {}
        self.offered: dict[str, Tool[Any]] = {}
        self.concurrent: frozenset[str] = frozenset()
        self.specs: tuple[ToolSpec, ...] = ()
        self.system = ""
        # The bytes that the prompt and the tools add to each request.
        self.size = 0
        # Whether a feature takes the turns, in place of a model.
        self.conducted = False
        self._unopened: list[Feature] | None = None
        self._made_for: RunSettings | None = None

    @property
    def ready(self) -> bool:
        return self._made_for is not None

    def using(self, point: str) -> list[Feature]:
        """The open features that have their own method of this name. At each step, most do not."""
        if point not in self._using:
            idle = getattr(Feature, point)
            self._using[point] = [f for f in self.features if getattr(type(f), point) is not idle]
        return self._using[point]

    async def open(self) -> None:
        """Goes on from wherever an earlier call was cancelled."""
        if self._unopened is None:
            self._unopened = list(self._session.runtime.features(self._session))
        while self._unopened:
            await self._unopened[0].open()
            self.features.append(self._unopened.pop(0))
            self._using = {}
            self.conducted |= self.features[-1].conducts
        self.rebuild()

    def follow_settings(self) -> None:
        if self.ready and self._made_for is not self._session.state.settings:
            self.rebuild()

    def rebuild(self) -> None:
        """A feature calls this when its tools or its prompt have changed."""
        settings = self._made_for = self._session.state.settings
        grant, extra = settings.grant, self._session.place.extra_tools
        self.known = {tool.name: tool for feature in self.features for tool in feature.tools()}
        self.known |= {tool.name: tool for tool in extra}
        self.offered = {
            name: tool
            for name, tool in self.known.items()
            if (tool in extra or tool.granted_by(grant.tools))
            and (grant.mode != "read-only" or tool.suits_read_only)
        }
        self.concurrent = frozenset(name for name, tool in self.offered.items() if tool.concurrent)
        self.specs = tuple(tool.spec for tool in self.offered.values())
        facts = f"The working directory is {settings.cwd}."
        if grant.mode == "read-only":
            facts += " This session is read-only: find out and report, and change nothing."
        parts = [_base_prompt(), facts, *(feature.prompt() for feature in self.features)]
        self.system = "\n\n".join(filter(None, parts))
        self.size = len(encode([self.system, self.specs]))

    async def close(self) -> None:
        while self.features:
            self._using = {}
            await self.features.pop().close()
