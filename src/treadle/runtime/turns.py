"""One step: asks the model for its next reply."""

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.errors import ModelError
from treadle.core.state import State
from treadle.models.request import Request
from treadle.runtime import budget, remedies
from treadle.runtime.session import Session

WRAP_UP = ev.Message(
    "You have reached your limit, and can call no more tools. "
    "Report what you found, what you changed and what is left.",
    source="runtime",
)


async def ask_model(session: Session, wrap_up: bool) -> None:
    state = session.state
    if wrap_up and state.history[-1] != WRAP_UP:
        await session.commit(WRAP_UP)
    for feature in session.equipment.using("take_turn"):
        if await feature.take_turn():
            return
    for feature in session.equipment.using("before_request"):
        await feature.before_request()
    try:
        await _ask(session, replace(request_for(session), use_tools=not wrap_up))
    except ModelError as error:
        await remedies.remedy(session, error)


async def _ask(session: Session, request: Request) -> None:
    """Commits a reply, or else makes room for the driver to ask again."""
    state = session.state
    request = replace(request, patience=remedies.patience(session))
    try:
        await budget.complete(
            session, session.model, request, lambda reply: [_numbered(reply, state)], session.show
        )
    except ModelError as error:
        if error.fault == "overflow":
            for feature in session.equipment.features:
                if await feature.after_overflow(error):
                    return
        raise


def request_for(session: Session) -> Request:
    equipment, state = session.equipment, session.state
    think, tier = state.settings.think, state.settings.tier
    return Request(
        equipment.system, equipment.specs, state.history, think, cache_key=session.id, tier=tier
    )


def _numbered(reply: ev.Reply, state: State) -> ev.Reply:
    """Gives each call an id of ours. Providers omit and reuse theirs."""
    parts, count = [], state.call_count
    for part in reply.parts:
        if isinstance(part, ToolCall):
            count += 1
            part = replace(part, id=f"c{count}")
        parts.append(part)
    return replace(reply, parts=tuple(parts))
