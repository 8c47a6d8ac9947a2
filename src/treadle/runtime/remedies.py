"""What a run does when its provider gives no reply."""

import math

from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core.errors import ModelError
from treadle.core.state import State
from treadle.runtime.session import Session
from treadle.settings.options import with_model

# A run that has a fallback model turns to it, and does not wait longer than this for a reset.
FALLBACK_PATIENCE_SECONDS = 300


def patience(session: Session) -> float:
    """The longest wait for the provider that a step's request may make."""
    return FALLBACK_PATIENCE_SECONDS if session.state.settings.fallbacks else math.inf


async def remedy(session: Session, error: ModelError) -> None:
    await session.commit(_remedy(error, session.state))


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
