"""Puts calls in our own spelling as they enter the log, so that every reader sees that one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.content import ToolCall
from treadle.core.errors import ToolError
from treadle.core.events import Event, Reply, ToolResult

if TYPE_CHECKING:
    from treadle.runtime.session import Session


def with_canonical_calls(session: "Session", events: Sequence[Event]) -> Sequence[Event]:
    # Calls that come together with their results were run by another agent, with its own tools.
    if any(isinstance(event, ToolResult) for event in events):
        return events
    return [_respelled(session, event) for event in events]


def _respelled(session: "Session", event: Event) -> Event:
    if isinstance(event, Reply):
        changed = tuple(
            new for call in event.calls if (new := canonical_call(session, call)) != call
        )
        return replace(event, canonical=changed) if changed else event
    return event


def canonical_call(session: "Session", call: ToolCall) -> ToolCall:
    tools = session.equipment.known
    if tool := tools.get(call.name):
        if not tool.takes_other_spellings:
            return call
        with suppress(ToolError):
            tool.parse(call.arguments)
            return call
    from treadle.tools.canonical import canonical

    return canonical(call, tools, session.state.settings.cwd)
