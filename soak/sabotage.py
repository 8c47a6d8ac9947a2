"""Takes a safeguard out of the product, to show that the soak notices."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from treadle.core.masks import Masks
from treadle.goals.feature import Goal
from treadle.jobs import folder
from treadle.runtime import context, outages
from treadle.store import alerts
from treadle.undo import plan


def _claims() -> None:
    """A job with no claim is taken for one that never ran. The night deletes the claims."""
    folder.has_valid_ticket = lambda folder: True


def _checks() -> None:
    async def passes(*_: object) -> None:
        return None

    Goal._check = passes


def _undo() -> None:
    plan._plan_git = lambda *_: None


def _masks() -> None:
    Masks.apply = lambda self, text, also=(): text


def _patience() -> None:
    outages.UNATTENDED_SECONDS = 1


def _alerts() -> None:
    alerts.file = lambda *_: None


def _prefix() -> None:
    """The system prompt tells the time."""
    request_for = context.request_for

    def with_the_time(session: context.Session) -> context.ModelRequest:
        request = request_for(session)
        return replace(request, system=f"{request.system}\nIt is {time.time()}.")

    context.request_for = with_the_time


SAFEGUARDS: dict[str, Callable[[], None]] = {
    remove.__name__.lstrip("_"): remove
    for remove in (_claims, _checks, _undo, _masks, _patience, _alerts, _prefix)
}
