"""One step: asks the model for its next reply, and decides what a failure to get one means."""

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.errors import ModelError
from treadle.core.grant import RunSettings
from treadle.core.state import State
from treadle.models.request import Request
from treadle.runtime import budget
from treadle.runtime.session import Session
from treadle.settings.options import provider_of

# A run that has a fallback model turns to it, and does not wait longer than this for a reset.
FALLBACK_PATIENCE_SECONDS = 300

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
        await session.commit(_remedy(error, state))


async def _ask(session: Session, request: Request) -> None:
    """Commits a reply, or else makes room for the driver to ask again."""
    state = session.state
    if state.settings.fallbacks:
        request = replace(request, patience=FALLBACK_PATIENCE_SECONDS)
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


def with_model(settings: RunSettings, model: str) -> RunSettings:
    """The URL and the tier belong to the provider, and the window to the model."""
    if model == settings.model:
        return settings
    if provider_of(model) != provider_of(settings.model):
        settings = replace(settings, base_url=None, tier=None)
    return replace(settings, model=model, context_window=None)


def _numbered(reply: ev.Reply, state: State) -> ev.Reply:
    """Gives each call an id of ours. Providers omit and reuse theirs."""
    parts, count = [], state.call_count
    for part in reply.parts:
        if isinstance(part, ToolCall):
            count += 1
            part = replace(part, id=f"c{count}")
        parts.append(part)
    return replace(reply, parts=tuple(parts))


def _remedy(error: ModelError, state: State) -> ev.Event:
    settings = state.settings
    unacceptable = error.fault == "refused" and error.status not in (403, 404)
    if unacceptable and any(getattr(turn, "images", ()) for turn in state.history):
        return ev.ImagesDropped(error.message)
    if error.fault in ("transient", "quota") and settings.fallbacks:
        fallback, *rest = settings.fallbacks
        changed = replace(with_model(settings, fallback), fallbacks=tuple(rest))
        return ev.SettingsChanged(changed, f"{error.message}; going on with {fallback}")
    closing = provider_failure(str(error), state)
    # This tells a child's parent that the fault lay with the provider, and not with the work.
    return closing if error.fault in ("refused", "overflow") else replace(closing, resumable=True)


def provider_failure(text: str, state: State) -> ev.Closing:
    """A root keeps its jobs, for `resume` to collect. A child's failure goes to its parent."""
    resumable = not state.settings.delegated
    return ev.Closing("failed", text, resumable=resumable, spare_jobs=resumable)
