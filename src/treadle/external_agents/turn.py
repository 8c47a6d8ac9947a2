"""Runs one turn of another agent: sends it what is new, and logs what it says and does.

Each of its calls is committed together with its result. So no runner ever finds one open, and none
can be run by us.
"""

import asyncio
import zlib
from contextlib import suppress

from acp import schema
from msgspec.structs import replace

from treadle.core import events as ev
from treadle.core import live
from treadle.core.content import Part, Text, Thinking, ToolCall, Usage
from treadle.core.errors import ToolError
from treadle.core.grant import Action
from treadle.core.next_action import QUESTION
from treadle.core.state import OpenCall
from treadle.external_agents import briefing, conversation
from treadle.external_agents.connection import GRACE_SECONDS, AgentConnection, PermissionRequest
from treadle.external_agents.conversation import CONVERSATION
from treadle.external_agents.tool_calls import ReportedCall, Update
from treadle.runtime import calls, questions
from treadle.runtime.effects import before_effect
from treadle.runtime.session import Session
from treadle.sandbox import confinement
from treadle.sandbox.feature import OUTSIDE
from treadle.store import spend
from treadle.tools import todo
from treadle.undo.feature import recording

CONTINUE = ev.Message(
    "Your last turn was interrupted. Go on from where it ended.", source="runtime"
)

Prompting = asyncio.Task[schema.PromptResponse]


class AgentTurn:
    def __init__(self, session: Session, connection: AgentConnection) -> None:
        self._session, self._connection = session, connection
        self._before = self._known = conversation.current(session)
        # What it has said since the last reply that was logged.
        self._said: dict[str, str] = {"thinking": "", "text": ""}
        self._calls: dict[str, ReportedCall] = {}
        self._logged: set[str] = set()
        # The protocol has no field for the reason of a refusal, so a message follows the turn.
        self._reasons: list[ev.Message] = []
        self._cancelled = False

    async def take(self) -> None:
        async with recording(self._session, "a turn"):
            await self._send()
            try:
                await self._conclude(await self._follow())
            except asyncio.CancelledError:
                await self._cancel()
                raise

    async def _send(self) -> None:
        session, known, history = self._session, self._known, self._session.state.history
        if known.theirs != self._connection.session:
            known = replace(known, theirs=self._connection.session, told=0, preface=0)
        if not isinstance(history[-1], ev.Message) or known.told == len(history):
            await session.commit(CONTINUE)
        await before_effect(session, "", Action(known.model, "a turn"))
        preface = briefing.preface(session)
        new = briefing.unheard(history[known.told :], known.model) if known.told else history
        checksum = zlib.crc32(preface.encode(errors="replace"))
        preface = "" if checksum == known.preface else preface
        blocks = briefing.blocks(preface, new, images=self._connection.takes_images)
        self._known = replace(
            known, told=len(history), told_after=session.state.seq, preface=checksum, open=True
        )
        await session.commit(CONVERSATION.event(self._known))
        self._connection.prompt(blocks)

    async def _follow(self) -> Prompting:
        while not isinstance(item := await self._connection.inbox.get(), asyncio.Task):
            match item:
                case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                    self._stream(live.Fragment("text", text))
                case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)):
                    self._stream(live.Fragment("thinking", text))
                case schema.ToolCallStart() | schema.ToolCallProgress():
                    await self._progress(item)
                case schema.AgentPlanUpdate(entries=entries):
                    await self._session.commit(self._plan(entries))
                case PermissionRequest(call, allowed):
                    decision = None
                    try:
                        decision = None if self._cancelled else await self._decide(call)
                    finally:
                        allowed.set_result(decision)
        return item

    def _stream(self, fragment: live.Fragment) -> None:
        fragment = self._session.environment.clean(fragment)
        self._said[fragment.kind] += fragment.text
        self._session.show(fragment)

    def _call_of(self, update: Update) -> ReportedCall:
        session = self._session
        call = self._calls.setdefault(
            update.tool_call_id, ReportedCall(session.cwd, session.environment)
        )
        call.update(update)
        if call.begun and not call.announced:
            call.announced, action = True, call.action
            summary = session.environment.clean_text(action.summary)
            session.show(live.CallStarted(call.id, action.tool, summary))
        return call

    async def _progress(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        id = update.tool_call_id
        if id in self._logged and isinstance(update, schema.ToolCallProgress):
            return
        self._logged.discard(id)
        if self._call_of(update).finished:
            self._logged.add(id)
            await self._commit(*self._reply_with([self._calls.pop(id)]))
        else:
            await self._commit()

    def _running(self) -> tuple[str, ...]:
        actions = (call.action for call in self._calls.values() if call.begun and not call.refusal)
        return tuple(
            self._session.environment.clean_text(str(a)) for a in actions if not a.read_only
        )

    async def _commit(self, *events: ev.Event) -> None:
        """Commits the events, and the conversation's note if the log's is out of date."""
        self._known = replace(self._known, running=self._running())
        if self._known != CONVERSATION.get(self._session.state):
            events += (CONVERSATION.event(self._known),)
        if events:
            await self._session.commit(*events)

    def _parts(self) -> tuple[Part, ...]:
        thinking, text = self._said.values()
        self._said = dict.fromkeys(self._said, "")
        return tuple(part for part in (Thinking(thinking), Text(text)) if part.text)

    def _reply_with(self, reported: list[ReportedCall]) -> list[ev.Event]:
        logged = [call.logged() for call in reported]
        reply = ev.Reply(self._known.model, (*self._parts(), *(call for call, _ in logged)))
        return [reply, *(result for _, result in logged)]

    def _plan(self, entries: list[schema.PlanEntry]) -> ev.Noted:
        items = [
            todo.TodoItem(
                self._session.environment.clean_text(entry.content)[: todo.MAX_ITEM_CHARS],
                "done" if entry.status == "completed" else entry.status,
            )
            for entry in entries[: todo.MAX_ITEMS]
        ]
        return todo.TODO.event(items or None, todo.checklist(items))

    async def _decide(self, update: schema.ToolCallUpdate) -> bool:
        call = self._call_of(update)
        try:
            await self._permit(call)
        except ToolError as error:
            call.refusal = str(error)
        await self._commit()
        return not call.refusal

    async def _permit(self, call: ReportedCall) -> None:
        """Checks a call against the grant, as one of our own. A denial raises `ToolError`."""
        session, action = self._session, self._session.environment.clean(call.action)
        if action.command is not None and await confinement.applies(session):
            action = replace(action, caution=OUTSIDE)
        judged = OpenCall(ToolCall(action.tool, "", call.id))
        if self._known.granted:
            judged.question, judged.answer = self._known.granted
            if questions.approved(judged, action):
                self._known = replace(self._known, granted=None)
        while question := await calls.permit(session, judged, action):
            # Until the answer, it counts as not run, even if the turn is cancelled.
            call.refusal = calls.NOT_RUN
            judged.question, judged.answer = question, await self._answer(question)
            if judged.answer not in (questions.ALLOW, questions.ALWAYS):
                denial = conversation.denial(judged.answer)
                if judged.answer != questions.DENY:
                    self._reasons.append(ev.Message(f"{action}\n{denial}", source="runtime"))
                raise ToolError(f"This call did not run. {denial}")
            call.refusal = ""

    async def _answer(self, question: ev.Question) -> str:
        session = self._session
        await conversation.ask(session, replace(self._known, running=self._running()), question)
        await session.wait_while(
            lambda: QUESTION if question.id in session.state.questions else None
        )
        return await session.runtime.db.read(conversation.answer_to, conversation.current(session))

    def _unfinished(self) -> list[ev.Event]:
        left = [call for call in self._calls.values() if call.begun]
        return self._reply_with(left) if left else []

    async def _conclude(self, prompting: Prompting) -> None:
        session, known = self._session, self._known
        if error := prompting.exception():
            failure = self._connection.failure(error)
            await self._connection.close()
            if isinstance(error, ConnectionError) or self._running():
                # The turn stays open, so the next one begins with the question.
                return session.show(live.Notice(session.environment.clean_text(str(failure))))
            # A prompt that led to nothing is sent again on `resume`.
            known = known.at_rest() if self._logged else self._before
            await session.commit(CONVERSATION.event(known))
            raise failure
        response = prompting.result()
        events = [*self._unfinished(), ev.Reply(known.model, self._parts())]
        match response.stop_reason:
            case "refusal":
                events.append(ev.Closing("failed", f"{known.model} declined to go on"))
            case "max_tokens" | "max_turn_requests":
                events.append(ev.Closing("failed", f"{known.model} reached a limit of its own"))
            case "cancelled" if not any(call.refusal for call in self._calls.values()):
                events.append(ev.Closing("failed", f"{known.model} cancelled its own turn"))
        settings = session.state.settings
        usage = _usage(response.usage)
        charge = spend.Charge(settings.budget, session.id, settings.cwd, known.model, usage)
        events += [*self._reasons, CONVERSATION.event(known.at_rest())]
        return await session.commit(*events, also=lambda tx: spend.add(tx, charge))

    async def _cancel(self) -> None:
        """Cancels the turn.

        A turn that the agent gives up with nothing under way can go on without a question.
        """
        session = self._session
        self._cancelled = True
        await session.settled()
        recorded = conversation.current(session)
        # A run that has parked has given up its lease, and a turn that is over needs nothing.
        records = recorded.open and not session.result
        with suppress(TimeoutError):
            async with asyncio.timeout(GRACE_SECONDS):
                busy = self._running()
                await self._connection.cancel()
                if records and self._connection.alive and not recorded.question:
                    acknowledged = not (await self._follow()).exception()
                    recorded = replace(recorded, open=bool(busy) or not acknowledged, running=busy)
        if records:
            await session.commit(*self._unfinished(), CONVERSATION.event(recorded))
        await self._connection.close()


def _usage(usage: schema.Usage | None) -> Usage:
    """Converts an agent's usage. Its input count may leave things out, so the total decides."""
    if usage is None:
        return Usage(estimated=True)
    output = usage.output_tokens + (usage.thought_tokens or 0)
    sent = max(usage.total_tokens - output, usage.input_tokens)
    return Usage(sent, usage.cached_read_tokens or 0, output)
