"""What the user types. Each send has a key, and however often it arrives it acts once.

A send is a task that outlasts its request. A repeat joins that task, and so does the answer to a
question that the task puts. After a restart, the key in the session's mailbox does that job.
"""

import asyncio
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from treadle import slash
from treadle.client import queries
from treadle.core.errors import Settled, UsageError
from treadle.runtime.runtime import Runtime
from treadle.server.routing import Body, HttpCall
from treadle.server.web.rendering import PageUpdate, change, fragment
from treadle.server.web.shells import Shells
from treadle.sessions import steer
from treadle.sessions.caller import CallerResources
from treadle.sessions.start import start
from treadle.settings import options as opt
from treadle.teams import operations
from treadle.teams.manager.operations import MANAGER_OPTIONS, MANAGER_SESSION
from treadle.util.files import digest

CONFIRM_SECONDS = 600
# Of finished sends, and of the contexts that hold what was chosen for a session's next run.
MAX_REMEMBERED = 200
# Of a new run's images together. In base64 they still fit a request's body.
MAX_IMAGE_BYTES = 10_000_000
DETACHED = CallerResources(detached=True)

Key = Annotated[str, Meta(pattern=r"\A[\w-]{8,100}\Z")]
Kind = Literal["chat", "team", "manager"]


class Send:
    def __init__(self, key: str) -> None:
        self.key = key
        self.task: asyncio.Task[PageUpdate]
        # How many questions it has put, and the open one.
        self._number = 0
        self._question: asyncio.Future[PageUpdate] = asyncio.Future()
        self._answer: asyncio.Future[bool] = asyncio.Future()

    async def confirm(self, question: str, diff: str) -> bool:
        self._number, self._answer = self._number + 1, asyncio.Future()
        html = fragment("confirmation", self.key, self._number, question, diff)
        self._question.set_result(PageUpdate(html=html))
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._answer, CONFIRM_SECONDS)
        self._question = asyncio.Future()
        return False

    def answer(self, number: str, yes: bool) -> None:
        if number == str(self._number) and self._question.done() and not self._answer.done():
            self._question = asyncio.Future()
            self._answer.set_result(yes)

    async def page_update(self) -> PageUpdate:
        question = self._question
        await asyncio.wait([self.task, question], return_when=asyncio.FIRST_COMPLETED)
        return self.task.result() if self.task.done() else question.result()


class Sends:
    def __init__(self, runtime: Runtime) -> None:
        self.by_key: dict[str, Send] = {}
        self.contexts: dict[str, slash.CommandContext] = {}

    async def once(
        self, key: str, work: Callable[[Send], Coroutine[Any, Any, PageUpdate]]
    ) -> PageUpdate:
        if key not in self.by_key:
            self._forget_old()
            send = self.by_key[key] = Send(key)
            send.task = asyncio.create_task(work(send))
        return await self.by_key[key].page_update()

    def _forget_old(self) -> None:
        for key in [key for key, each in self.by_key.items() if each.task.done()][:-MAX_REMEMBERED]:
            del self.by_key[key]
        for id in list(self.contexts)[:-MAX_REMEMBERED]:
            del self.contexts[id]

    async def close(self) -> None:
        tasks = [send.task for send in self.by_key.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Typed(Body, frozen=True):
    key: Key
    text: str
    after: bool = False


class NewSessionForm(Body, frozen=True):
    key: Key
    text: str
    cwd: str
    kind: Kind = "chat"
    until: str = ""
    max_cost: str = ""
    images: list[bytes] = []
    model: str = ""
    mode: str = ""
    worktree: bool = False
    approve_plan: bool = False


class Confirmation(Body, frozen=True):
    key: Key
    number: str
    answer: Literal["yes", "no"]


async def say(call: HttpCall, id: str, body: Typed) -> PageUpdate:
    sends = call.runtime.shared(Sends)
    return await sends.once(body.key, lambda send: _say(call.runtime, send, id, body))


async def _say(runtime: Runtime, send: Send, id: str, typed: Typed) -> PageUpdate:
    row, contexts = await queries.find(runtime, id), runtime.shared(Sends).contexts
    is_command = slash.is_command(typed.text)
    if is_command and not await steer.reserve_key(runtime, row.id, f"command:{send.key}"):
        raise Settled("this command was begun before the daemon restarted", "It is not run again.")
    context = contexts.pop(row.id, None) or slash.CommandContext(runtime, Path(), caller=DETACHED)
    if context.session != row.id:
        context.go_to(row)
    if typed.text.startswith("!"):
        contexts[row.id] = context
        return runtime.shared(Shells).start(send.key, context, typed.text)
    context.confirm = send.confirm
    try:
        outcome = await slash.submit(context, typed.text, after=typed.after, key=send.key)
    finally:
        contexts[context.session or row.id] = context
        # A command may have written to the log with no driver to tell the streams.
        runtime.nudge(row.root)
    if outcome.action in ("pick", "quit"):
        return PageUpdate(go="/sessions")
    if context.session != row.id:
        return PageUpdate(go=f"/sessions/{context.session}" if context.session else "/new")
    is_diff = typed.text.lower().split()[:1] == ["/diff"]
    return PageUpdate(html=fragment("outcome", outcome, row.id, is_diff), draft=outcome.draft)


async def open_session(call: HttpCall, body: NewSessionForm) -> PageUpdate:
    return await call.runtime.shared(Sends).once(body.key, lambda _: _start(call.runtime, body))


async def _start(runtime: Runtime, body: NewSessionForm) -> PageUpdate:
    """Starts a session. The key names it, so a repeat finds it there."""
    id = MANAGER_SESSION if body.kind == "manager" else digest(body.key.encode(), 12)
    there = PageUpdate(go=f"/{'teams' if body.kind == 'team' else 'sessions'}/{id}")
    if await queries.get(runtime, id):
        if body.kind == "manager":
            # Its name is fixed, so this may be another text, which must not be dropped unsaid.
            raise Settled("the manager has been started already", "Open its chat from Teams.")
        return there
    if sum(map(len, body.images)) > MAX_IMAGE_BYTES:
        said = f"the images are over {MAX_IMAGE_BYTES:,} bytes together"
        raise UsageError(said, "Choose fewer or smaller ones.")
    cwd = absolute(body.cwd)
    chosen: dict[str, object] = {
        "model": body.model.strip(),
        "mode": body.mode,
        "worktree": body.worktree,
    }
    chosen |= {"until": body.until.strip(), "max_cost": _cap(body.max_cost)}
    given = {name: value for name, value in chosen.items() if value}
    options = opt.validate_options(given, "the form")
    if body.kind == "team":
        await operations.start(
            runtime,
            body.text,
            id,
            cwd,
            options,
            DETACHED,
            approve_plan=body.approve_plan,
            images=body.images,
        )
        return there
    if body.kind == "manager":
        options = opt.merged(options, MANAGER_OPTIONS)
    await start(runtime, body.text, id, cwd, options, DETACHED, body.images)
    return there


def _cap(typed: str) -> float | str:
    """Reads dollars as a person types them. A phone's keypad may have only a decimal comma."""
    if (text := typed.strip().casefold()) in ("", opt.NO_CAP):
        return text
    found = re.fullmatch(r"\$? *([0-9]*\.?[0-9]+|[0-9]+,[0-9]{1,2})", text)
    if not (found and (dollars := float(found[1].replace(",", ".")))):
        hint = f"Give dollars above zero, such as 2.50, or {opt.NO_CAP}."
        raise UsageError(f"`max_cost` cannot be {typed[:40]!r}", hint)
    return dollars


def absolute(folder: str) -> str:
    if not (folder := folder.strip()).startswith(("/", "~")):
        raise UsageError("the folder has to be an absolute path", "Begin it with / or ~.")
    return folder


async def confirm(call: HttpCall, body: Confirmation) -> PageUpdate:
    if not (send := call.runtime.shared(Sends).by_key.get(body.key)):
        raise Settled("nothing waits for this answer any more", "Give the command again.")
    send.answer(body.number, body.answer == "yes")
    return await send.page_update()


ROUTES = [
    change("/sessions", open_session),
    change("/sessions/{id}/say", say),
    change("/confirm", confirm),
]
