"""What a run does when its provider gives no reply: ask differently, ask another, wait or fail."""

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.content import Value
from treadle.core.errors import ModelError
from treadle.core.grant import RunSettings
from treadle.core.keys import Note
from treadle.core.state import State
from treadle.models.retries import Outage
from treadle.runtime import changed_credentials, outages
from treadle.runtime.outages import OutageWait
from treadle.runtime.session import Session
from treadle.settings.options import with_model

# A run that has a fallback model turns to it after this long in an outage,
FALLBACK_AFTER_SECONDS = 30
# and does not wait longer than this for a reset.
FALLBACK_PATIENCE_SECONDS = 300
# The settings that go with a choice of model.
CHOICE = ("model", "base_url", "tier", "context_window", "fallbacks")


class FirstChoice(Value, frozen=True):
    """The note of what a run asked for before it fell back."""

    settings: RunSettings
    # The fallback that it has come to. If the run has another model, the user has chosen anew.
    reached: str
    # One of the models that it has left behind may come back.
    hopeful: bool


FIRST_CHOICE = Note[FirstChoice]("first_choice")


async def remedy(session: Session, error: ModelError) -> None:
    state = session.state
    unacceptable = error.fault == "refused" and error.status not in (403, 404)
    if unacceptable and any(getattr(turn, "images", ()) for turn in state.history):
        return await session.commit(ev.ImagesDropped(error.message))
    if error.fault in ("transient", "quota", "auth"):
        return await _do_without(session, error)
    return await session.commit(provider_failure(str(error), state))


def provider_failure(text: str, state: State) -> ev.Closing:
    """Closes a failed run. A root keeps its jobs for `resume`, and a child's parent is told."""
    resumable = not state.settings.delegated
    return ev.Closing("failed", text, resumable=resumable, spare_jobs=resumable)


async def _do_without(session: Session, error: ModelError) -> None:
    """Turns to the next fallback, or else has the run wait for its provider if it may."""
    state, first = session.state, _first_choice(session.state)
    wait = await outages.wait_after(session, error)
    passes = await outages.can_pass(session, error, wait)
    if state.settings.fallbacks and _calls_for_fallback(error, wait, passes):
        return await _fall_back(session, error, wait, passes)

    # With every model down, the next round begins at the first, whatever the last has stated.
    again = first if first and first.hopeful and not state.settings.fallbacks else None
    if again and (longer := outages.delayed(wait, None)):
        chosen = {name: getattr(again.settings, name) for name in CHOICE}
        back = ev.SettingsChanged(replace(state.settings, **chosen))
        return await outages.record(session, longer, back, FIRST_CHOICE.event(None))
    if passes and (longer := outages.delayed(wait, error)):
        return await outages.record(session, longer)
    if error.fault in ("auth", "quota"):
        await changed_credentials.record_refusal(session)
    closing = provider_failure(str(outages.given_up(error, wait) if passes else error), state)
    # This tells a child's parent that the fault lay with the provider, and not with the work.
    return await session.commit(replace(closing, resumable=True))


def _calls_for_fallback(error: ModelError, wait: OutageWait, passes: bool) -> bool:
    if not (passes and isinstance(error, Outage)):
        return error.fault != "auth"
    if (error.retry_after or 0) > FALLBACK_PATIENCE_SECONDS:
        return True
    spent = error.exhausted and not error.keyless
    return spent or (not error.resets and wait.waited >= FALLBACK_AFTER_SECONDS)


async def _fall_back(session: Session, error: ModelError, wait: OutageWait, passes: bool) -> None:
    settings, before = session.state.settings, _first_choice(session.state)
    fallback, *rest = settings.fallbacks
    hopeful = passes or bool(before and before.hopeful)
    first = FirstChoice(before.settings if before else settings, fallback, hopeful)
    changed = replace(with_model(settings, fallback), fallbacks=tuple(rest))
    events = (
        ev.SettingsChanged(changed, f"{error.message}; going on with {fallback}"),
        FIRST_CHOICE.event(first),
    )
    # During a wait, the fallback is asked even if its provider has told everyone to hold back.
    if outages.WAIT.get(session.state) or error.retry_after:
        return await outages.record(session, wait, *events)
    return await session.commit(*events)


def _first_choice(state: State) -> FirstChoice | None:
    first, now = FIRST_CHOICE.get(state), (state.settings.model, state.settings.budget)
    return first if first and (first.reached, first.settings.budget) == now else None
