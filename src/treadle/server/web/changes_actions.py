"""Merge, Pull request, Discard and Hand back, as the review page does them.

A merge's checks can take minutes, which no phone's connection or proxy waits for. So an action is
a task of the daemon, and the page shows how it is doing, also after a reload or on another device.
"""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from treadle.client.pull_request import find_destination
from treadle.client.pull_request import pull_request as open_pull_request
from treadle.core.errors import SessionBusy, TreadleError
from treadle.core.text import duration, visible
from treadle.pull_requests.publish import Request
from treadle.runtime.runtime import Runtime
from treadle.server.routing import Body, HttpCall
from treadle.server.sessions import Empty, Shell, hand_back_work
from treadle.server.web.rendering import PageUpdate, change
from treadle.work.merging.merge import merge as merge_work
from treadle.work.merging.request import Audience, MergeRequest
from treadle.work.state import Work

# A request waits this long, so that a quick action is over when the page next looks.
QUICK_SECONDS = 0.5
MAX_REMEMBERED = 200

Kind = Literal["merge", "pr", "discard", "hand-back"]
logger = logging.getLogger(__name__)


@dataclass
class Action:
    kind: Kind
    # As it was when this began.
    work: Work
    began: float = field(default_factory=time.monotonic)
    running: bool = True
    # What it is doing, or what it has left to say.
    news: str = ""
    error: TreadleError | None = None

    def tell(self, news: str) -> None:
        self.news = news

    @property
    def hint(self) -> str:
        """The error's next step, without the command line's flags, for which there are controls."""
        sentences = re.split(r"(?<=\.)\s+", self.error.hint if self.error else "")
        return " ".join(each for each in sentences if not re.search(r"(^|\W)--[a-z]", each))

    @property
    def elapsed(self) -> str:
        seconds = time.monotonic() - self.began
        return duration(seconds) + (f" {seconds % 60:.0f}s" if 60 <= seconds < 3600 else "")


class Actions:
    """Each session's latest action. What came of one that worked is in the session's log."""

    def __init__(self, runtime: Runtime) -> None:
        self.latest: dict[str, Action] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, action: Action, work: Callable[[Action], Awaitable[object]]) -> None:
        id = action.work.session
        if (last := self.latest.get(id)) and last.running:
            raise SessionBusy("something else is being done with this work", "Wait for its end.")
        for old in [id for id, each in self.latest.items() if not each.running][:-MAX_REMEMBERED]:
            del self.latest[old]
        self.latest[id] = action
        self._tasks.add(task := asyncio.create_task(_carry_out(action, work)))
        task.add_done_callback(self._tasks.discard)
        await asyncio.wait([task], timeout=QUICK_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _carry_out(action: Action, work: Callable[[Action], Awaitable[object]]) -> None:
    try:
        await work(action)
    except TreadleError as error:
        action.error = error
    except Exception:
        logger.exception("action failed")
        action.error = TreadleError("Treadle itself failed", "The daemon's log has the details.")
    finally:
        action.running = False


class VersionedForm(Body, frozen=True):
    # The `Work.version` that the page showed.
    expect: str


class MergeForm(VersionedForm, frozen=True):
    squash: bool = False
    message: str = ""
    force: bool = False


class PullRequestForm(VersionedForm, frozen=True):
    # The branch that the page named.
    base: str = ""
    draft: bool = False
    follow: bool = False
    force: bool = False


async def _act(
    call: HttpCall,
    id: str,
    kind: Kind,
    body: VersionedForm,
    work: Callable[[Action], Awaitable[object]],
) -> PageUpdate:
    now = await call.session(id).work()
    now.require(body.expect)
    await call.runtime.shared(Actions).start(Action(kind, now), work)
    return PageUpdate()


async def merge(call: HttpCall, id: str, body: MergeForm) -> PageUpdate:
    async def work(action: Action) -> None:
        message = body.message.replace("\r\n", "\n").strip() or None
        request = MergeRequest(body.squash, message, body.force, body.expect)
        merged = await merge_work(call.runtime, id, request, Audience(show=action.tell))
        left = f". Still only in the worktree: {', '.join(merged.left)}" if merged.left else ""
        action.tell(f"{merged}{'; ' * bool(merged.text)}{merged.text}{left}")

    return await _act(call, id, "merge", body, work)


async def destination(call: HttpCall, id: str, body: Empty) -> dict[str, str]:
    """Says where a pull request would go, which only the remote can settle."""
    where, notices = await find_destination(call.runtime, id)
    text = f"It goes into {where.base} of {where.repository}."
    if where.head_repository != where.repository:
        text += f" Its branch goes to {where.head_repository}."
    return {"base": where.base, "text": visible("\n".join([text, *notices]))}


async def pull_request(call: HttpCall, id: str, body: PullRequestForm) -> PageUpdate:
    async def work(action: Action) -> None:
        base = body.base or None
        request = Request(draft=body.draft, force=body.force, base=base, expect=body.expect)
        to = Audience(show=action.tell)
        done = await open_pull_request(call.runtime, id, request, follow=body.follow, to=to)
        followed = [f"The loop {done.loop} follows it."] if done.loop else []
        action.tell("\n".join([f"{done}.", *followed, *done.notices]))

    return await _act(call, id, "pr", body, work)


async def discard(call: HttpCall, id: str, body: VersionedForm) -> PageUpdate:
    session = call.session(id)
    return await _act(call, id, "discard", body, lambda _: session.discard(expect=body.expect))


async def hand_back(call: HttpCall, id: str, body: VersionedForm) -> PageUpdate:
    return await _act(call, id, "hand-back", body, lambda _: hand_back_work(call, id, Shell()))


ROUTES = [
    change("/sessions/{id}/changes/merge", merge),
    change("/sessions/{id}/changes/destination", destination),
    change("/sessions/{id}/changes/pr", pull_request),
    change("/sessions/{id}/changes/discard", discard),
    change("/sessions/{id}/changes/hand-back", hand_back),
]
