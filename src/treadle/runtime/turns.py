"""One step: asks the model for its next reply."""

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.errors import ModelError
from treadle.core.history import without_reasoning
from treadle.core.keys import Note
from treadle.core.live import Retrying
from treadle.core.state import State
from treadle.models.request import ModelRequest
from treadle.runtime import budget, context, fallbacks, outages, weak_replies
from treadle.runtime.session import Session

# How often one request was sent again at once. An outage has notes of its own.
RETRIED = Note[int]("retried")
WRAP_UP = ev.Message(
    "You have reached your limit, and can call no more tools. "
    "Report what you found, what you changed and what is left.",
    source="runtime",
)


async def ask_model(session: Session, wrap_up: bool) -> None:
    state = session.state
    if wrap_up and state.history[-1] != WRAP_UP:
        await session.commit(WRAP_UP)
    for feature in session.feature_set.using("take_turn"):
        if await feature.take_turn():
            return
    for feature in session.feature_set.using("before_request"):
        await feature.before_request()
    await context.update(session)
    try:
        await _ask(session, replace(context.request_for(session), use_tools=not wrap_up))
    except ModelError as error:
        await fallbacks.remedy(session, error)
    # A job or a queued message would otherwise put off the look that an ending takes at a reply.
    if not (state.run.needs_reply or state.run.closing) and (state.open_jobs or session.mail):
        await weak_replies.send_back(session)


async def _ask(session: Session, request: ModelRequest) -> None:
    """Commits a reply, or else mends the history for the driver to ask again."""
    state = session.state
    request = replace(request, patience=outages.patience(session))
    retries = 0

    def show(event: ev.Event) -> None:
        nonlocal retries
        retries += isinstance(event, Retrying)
        session.show(event)

    def events(reply: ev.Reply) -> list[ev.Event]:
        return [*([RETRIED.event(retries)] if retries else []), _numbered(reply, state)]

    try:
        await budget.complete(session, session.model, request, events, show)
    except ModelError as error:
        if retries:
            await session.commit(RETRIED.event(retries))
        if error.fault == "overflow":
            for feature in session.feature_set.features:
                if await feature.after_overflow(error):
                    return
        if error.fault == "binding" and any(without_reasoning(t) is not t for t in state.history):
            await session.commit(ev.ReasoningDropped(error.message))
            return
        raise


def _numbered(reply: ev.Reply, state: State) -> ev.Reply:
    """Gives each call an id of ours. Providers omit and reuse theirs."""
    parts, count = [], state.call_count
    for part in reply.parts:
        if isinstance(part, ToolCall):
            count += 1
            part = replace(part, id=f"c{count}")
        parts.append(part)
    return replace(reply, parts=tuple(parts))
