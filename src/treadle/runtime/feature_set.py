"""A session's features, and the tools and the prompt that they add up to just now."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from treadle.core.content import ToolCall, ToolSpec
from treadle.core.errors import ToolError
from treadle.core.events import ContextStarted, Event, Reply, ToolResult
from treadle.core.grant import RunSettings
from treadle.core.state import State
from treadle.models.codec import encode
from treadle.runtime.feature_hooks import FeatureHooks
from treadle.tools.base import Tool

READ_ONLY = "This session is read-only: find out and report, and change nothing."


@cache
def read_prompt(module_file: str, name: str) -> str:
    """Returns the text of a Markdown file that lies beside a module."""
    return Path(module_file).with_name(name).read_text().strip()


class FeatureSet:
    def __init__(
        self,
        make: Callable[[], Sequence[FeatureHooks]],
        state: Callable[[], State],
        extra_tools: Sequence[Tool[Any]],
    ) -> None:
        self._make, self._state, self._extra_tools = make, state, extra_tools
        # Those that are open.
        self.features: list[FeatureHooks] = []
        self._using: dict[str, list[FeatureHooks]] = {}
        # Every tool there is, and those of them that the grant lets the model call.
        self.known: dict[str, Tool[Any]] = {}
        self.offered: dict[str, Tool[Any]] = {}
        self.concurrent: frozenset[str] = frozenset()
        # The tools that a new context lists. They do not depend on the mode.
        self.specs: tuple[ToolSpec, ...] = ()
        self.sections: list[str] = []
        # The name of the feature's class, for each section that a feature gave.
        self.origins: dict[str, str] = {}
        # Whether the model has been told of the tools and the sections as they are.
        self.told = False
        self._today = date.today()
        self._unopened: list[FeatureHooks] | None = None
        self._made_for: RunSettings | None = None
        self._measured: ContextStarted | None = None
        self._size = 0

    @property
    def ready(self) -> bool:
        return self._made_for is not None

    @property
    def conducted(self) -> bool:
        """Whether a feature takes the turns just now, in place of a model."""
        return any(feature.conducts for feature in self.using("conducts"))

    @property
    def size(self) -> int:
        """The bytes that the prompt and the tools add to each request."""
        if (context := self._state().context) is None:
            return len(encode([self.sections, self.specs]))
        if context is not self._measured:
            self._measured, self._size = context, len(encode([context.system, context.tools]))
        return self._size

    def using(self, point: str) -> list[FeatureHooks]:
        """The open features that have their own method of this name. At each step, most do not."""
        if point not in self._using:
            idle = getattr(FeatureHooks, point)
            self._using[point] = [f for f in self.features if getattr(type(f), point) is not idle]
        return self._using[point]

    async def open(self) -> None:
        """Opens the features, going on from wherever an earlier call was cancelled."""
        if self._unopened is None:
            self._unopened = list(self._make())
        while self._unopened:
            await self._unopened[0].open()
            self.features.append(self._unopened.pop(0))
            self._using = {}
        self.rebuild()

    def follow_settings(self) -> None:
        if self.ready and self._made_for is not self._state().settings:
            self.rebuild()

    def follow_date(self) -> None:
        if (today := date.today()) != self._today:
            self._today = today
            self.rebuild()

    def rebuild(self) -> None:
        """Gathers the tools and the prompt anew. A feature calls this when its own have changed."""
        settings = self._made_for = self._state().settings
        grant, extra = settings.grant, self._extra_tools
        self.known = {tool.name: tool for feature in self.features for tool in feature.tools()}
        self.known |= {tool.name: tool for tool in extra}
        granted = [t for t in self.known.values() if t in extra or t.granted_by(grant.tools)]
        self.specs = tuple(tool.spec for tool in granted)
        self.offered = {
            t.name: t for t in granted if grant.mode != "read-only" or t.suits_read_only
        }
        self.concurrent = frozenset(name for name, tool in self.offered.items() if tool.concurrent)
        prompts = [(feature.prompt(), type(feature).__name__) for feature in self.features]
        self.origins = dict(prompts)
        sections = [
            read_prompt(__file__, "prompt.md"),
            f"The working directory is {settings.cwd}.",
            # A worktree's branch is the run's own, and its feature says so.
            "" if settings.checkout else "Do not commit unless asked to.",
            READ_ONLY if grant.mode == "read-only" else "",
            *(text for text, _ in prompts),
            f"Today is {self._today:%A %Y-%m-%d}.",
        ]
        self.sections, self.told = list(filter(None, sections)), False

    def canonical_call(self, call: ToolCall) -> ToolCall:
        """The call in our own spelling, if the model has used that of another agent's tool."""
        if tool := self.known.get(call.name):
            if not tool.takes_other_spellings:
                return call
            with suppress(ToolError):
                tool.parse(call.arguments)
                return call
        from treadle.tools.spellings import canonical

        return canonical(call, self.known, self._state().settings.cwd)

    def with_canonical_calls(self, events: Sequence[Event]) -> Sequence[Event]:
        """Respells calls as they enter the log, so that every reader sees our spelling."""
        # Calls that come together with their results were run by another agent, with its own tools.
        kinds = set(map(type, events))
        if Reply not in kinds or ToolResult in kinds:
            return events
        return [self._respelled(each) if isinstance(each, Reply) else each for each in events]

    def _respelled(self, reply: Reply) -> Reply:
        changed = tuple(new for call in reply.calls if (new := self.canonical_call(call)) != call)
        return replace(reply, canonical=changed) if changed else reply

    async def close(self) -> None:
        while self.features:
            self._using = {}
            await self.features.pop().close()
