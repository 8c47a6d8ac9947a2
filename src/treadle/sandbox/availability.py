"""Finds this machine's sandbox. Where none works, `auto` runs no command until the user agrees.

A run asks at its first command. One that nobody will watch, or that cannot do without commands,
asks before anything else. The answer is noted in the root's log, so it holds for the whole tree.
"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.core.errors import ToolError
from treadle.core.events import Closing
from treadle.core.grant import Action, RunSettings, Verdict
from treadle.core.keys import Note
from treadle.core.live import Notice
from treadle.core.next_action import QUESTION
from treadle.jobs.sandbox import session_resources
from treadle.jobs.sandbox.detection import Backend, Missing, detect
from treadle.jobs.sandbox.session_resources import SessionResources
from treadle.runtime import child_runs, permissions, questions
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.feature import Feature
from treadle.runtime.questions import ALWAYS, DENY, NO_SANDBOX, NO_SANDBOX_ANSWER, NoSandboxAnswer
from treadle.runtime.resources import SharedResources
from treadle.runtime.session import Session
from treadle.settings import permissions as stored
from treadle.settings.options import UNTIL
from treadle.store.database import Tx
from treadle.store.sessions import TEAM

if TYPE_CHECKING:
    from treadle.jobs.sandbox.cache_layers import CacheLayers

# Agrees for a whole machine, such as a container that is the sandbox itself.
VARIABLE = "TREADLE_ALLOW_NO_SANDBOX"
# Holds the run that has been told that it will run no commands.
WARNED = Note[str]("no_sandbox.warned")
WAYS_OUT = (
    "`treadle doctor` says how to get one. To do without, answer `always` when a run asks, "
    f'or put "{NO_SANDBOX}" in `allow` under [permissions] in the config.'
)


class Sandboxes:
    """What a runner knows of this machine's sandbox, and the resources of its open sessions.

    Their holders stay when the runner closes, for the commands that outlive it.
    """

    def __init__(self, runtime: SharedResources) -> None:
        self.found: Backend | Missing | None = None
        self.warned = False
        self._home, self._job_client = runtime.home, runtime.job_client
        self._resources: dict[str, SessionResources] = {}
        self._layers: dict[str, CacheLayers] = {}
        self._finding: asyncio.Future[Backend | Missing] | None = None

    def start_finding(self) -> asyncio.Future[Backend | Missing]:
        """Tries the sandbox in a thread, from now on. A try that broke is made again."""
        if self._finding is None or (self._finding.done() and self._finding.exception()):
            self._finding = asyncio.get_running_loop().run_in_executor(None, self._find)
        return self._finding

    async def find(self) -> Backend | Missing:
        if self.found is None:
            self.found = await asyncio.shield(self.start_finding())
        return self.found

    def _find(self) -> Backend | Missing:
        session_resources.sweep(self._home)
        return detect()

    def resources_of(self, session: str) -> SessionResources:
        if session not in self._resources:
            self._resources[session] = SessionResources(self._home, session, self._job_client)
        return self._resources[session]

    def layers(self, session: str) -> "CacheLayers":
        from treadle.jobs.sandbox.cache_layers import CacheLayers

        if session not in self._layers:
            self._layers[session] = CacheLayers(self._layers_folder(session), self._job_client)
        return self._layers[session]

    def _layers_folder(self, session: str) -> Path:
        return self.resources_of(session).temp.with_name("caches")

    async def release(self, session: str) -> None:
        """Ends the session's holders."""
        if self._layers_folder(session).exists():
            await self.layers(session).release()
        await self.resources_of(session).release()

    def forget(self, session: str) -> None:
        self._layers.pop(session, None)
        self._resources.pop(session, None)


async def undecided(
    runtime: SharedResources, environment: RunEnvironment, settings: RunSettings
) -> Missing | None:
    """Why such a run has no sandbox, if neither its settings nor `always` say what to do then."""
    config, grant = environment.config.sandbox, settings.grant
    if grant.mode != "auto" or not config.enabled or config.required or grant.offline:
        return None
    if not isinstance(found := await runtime.shared(Sandboxes).find(), Missing):
        return None
    rules = (*grant.rules.allow, *stored.remembered(runtime.home, Path(settings.project)))
    return None if NO_SANDBOX in rules or environment.env.get(VARIABLE) == "1" else found


async def objection(session: Session) -> str:
    """Why no command may run, or nothing if one may. It waits for the user's answer."""
    missing = await undecided(session.runtime, session.environment, session.state.settings)
    if missing is None:
        return ""
    lack = f"no sandbox works here ({missing.reason})"
    if _answer(session) is None:
        if permissions.never_asks(session):
            return f"{lack}, commands need the user's approval, and this run never asks"
        await _ask(session, missing)
    await _share(session)
    if (given := _answer(session)) and given.allows:
        return ""
    reason = f". Their reason: {given.answer}" if given and given.answer != DENY else ""
    return f"{lack}, and the user has denied commands without one{reason}"


def _answer(session: Session) -> NoSandboxAnswer | None:
    """The answer that holds. An approval lasts for the session, and a denial for the run."""
    shared = reversed(child_runs.shared_notes(session, NO_SANDBOX_ANSWER))
    for given in (NO_SANDBOX_ANSWER.get(session.state), *shared):
        if given and (given.allows or given.run == session.state.settings.budget):
            return given
    return None


async def _ask(session: Session, missing: Missing) -> None:
    state = session.state
    before = NO_SANDBOX_ANSWER.get(state)
    if not any(map(questions.is_about_no_sandbox, state.questions.values())):
        await session.commit(questions.about_no_sandbox(missing.reason))
    await session.wait_while(lambda: QUESTION if NO_SANDBOX_ANSWER.get(state) == before else None)


async def _share(session: Session) -> None:
    """Takes a new answer to the root, to the tree's other open questions, and to the project."""
    note = NO_SANDBOX_ANSWER.get(session.state)
    if not note or note.shared:
        return
    if note.answer == ALWAYS:
        try:
            await permissions.remember(session, [NO_SANDBOX])
        except ToolError as error:
            session.show(Notice(f"it is allowed for this session only. {error}"))

    def settle(tx: Tx) -> None:
        questions.answer_all(tx, session.row.root, note.answer, questions.is_about_no_sandbox)

    for each in dict.fromkeys([child_runs.root_session(session), session]):
        await each.commit(NO_SANDBOX_ANSWER.event(replace(note, shared=True)), also=settle)


class NoSandbox(Feature):
    async def take_turn(self) -> bool:
        session, settings = self.session, self.session.state.settings
        if settings.delegated or not (self._needs_commands() or self._is_left_with_commands()):
            return False
        if not (why := await objection(session)):
            return False
        if self._needs_commands() or not permissions.never_asks(session):
            await session.commit(Closing("failed", f"{why}\n  {WAYS_OUT}"))
            return True
        if WARNED.get(session.state) != settings.budget:
            await session.commit(WARNED.event(settings.budget, f"WARNING: {why}. {WAYS_OUT}"))
        return False

    def _needs_commands(self) -> bool:
        session, settings = self.session, self.session.state.settings
        sets_up = settings.checkout and session.environment.config.workspace.setup
        return bool(session.row.kind == TEAM or UNTIL.get(settings) or sets_up)

    def _is_left_with_commands(self) -> bool:
        offered = self.session.feature_set.offered
        return self.session.row.detached and ("bash" in offered or "python" in offered)

    async def before_call(self, call: str, action: Action) -> Verdict | None:
        if action.confined or (action.command is None and action.tool != "python"):
            return None
        return Verdict("deny", why) if (why := await objection(self.session)) else None
