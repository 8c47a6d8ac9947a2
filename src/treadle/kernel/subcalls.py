"""Answers one request of a cell. What the log already holds is never asked for again."""

import asyncio
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from treadle.core import events as ev
from treadle.core.content import ToolCall
from treadle.core.errors import ToolError
from treadle.kernel import ANNOUNCED_INPUT, Input, inputs
from treadle.kernel.delegating import Delegate, DelegateArguments
from treadle.kernel.feature import Python
from treadle.kernel.wire import Request
from treadle.models.request import Request as ModelRequest
from treadle.runtime import budget, calls, outages
from treadle.runtime.session import Session
from treadle.settings.options import with_model
from treadle.tools.base import Tool
from treadle.tools.schema import NonEmpty

SYSTEM = "A program asks you this, and reads your answer. Give only what it asks for."
SCHEMA_ATTEMPTS = 3
HOLDS_A_SECRET = (
    "this call holds a secret, and a tool's arguments are logged. Nothing ran. "
    "Use `open` or `subprocess` in the cell itself"
)


class AskModel(Struct, tag_field="kind", tag="llm"):
    prompt: NonEmpty
    schema: dict[str, Any] | None
    model: str | None


class AskAgent(Struct, tag_field="kind", tag="agent"):
    task: NonEmpty
    data: Raw
    model: str | None
    read_only: bool


class CallTool(Struct, tag_field="kind", tag="tool"):
    name: str
    arguments: Raw


class GetInput(Struct, tag_field="kind", tag="input"):
    pass


_decoder: msgspec.json.Decoder[AskModel | AskAgent | CallTool | GetInput]
_decoder = msgspec.json.Decoder(AskModel | AskAgent | CallTool | GetInput)


class Reply(NamedTuple):
    text: str
    is_error: bool = False
    is_json: bool = False


class SubCalls:
    def __init__(self, session: Session, call: str, folder: Path) -> None:
        self._session, self._call, self._folder = session, call, folder
        self._delegate = Delegate(session)

    async def answer(self, request: Request, id: str) -> Reply:
        session = self._session
        key = f"{hashlib.sha256(request.body).hexdigest()[:24]}#{request.occurrence}"
        match body := _decoder.decode(request.body):
            case AskModel():
                return await self._ask_model(body, key)
            case AskAgent():
                answer = await self._earlier(key) or await self._ask_agent(body, key, id)
                return Reply(answer.text, answer.is_error, is_json=True)
            case CallTool():
                written = ToolCall(body.name, bytes(body.arguments).decode(), id)
                if (call := session.equipment.canonical_call(written)).name == Python.name:
                    raise ToolError("a cell cannot run another cell")
                answer = self._own(key) or await self._perform(self._fit_to_log(call), key)
                return Reply(answer.text, answer.is_error)
            case GetInput():
                announced = ANNOUNCED_INPUT.get(session.state)
                wanted = (session.runtime.home, announced.id if announced else "", self._folder)
                return Reply(await asyncio.to_thread(inputs.hand_over, *wanted))

    def _fit_to_log(self, call: ToolCall) -> ToolCall:
        """A call runs as it is logged, so masking it would write the mask in the secret's place."""
        session = self._session
        is_new = call.id not in session.state.calls
        if is_new and session.place.clean_text(call.arguments) != call.arguments:
            raise ToolError(HOLDS_A_SECRET)
        return call

    def _own(self, key: str) -> ev.SubAnswer | None:
        return self._session.state.sub_answers.get(self._call, {}).get(key)

    async def _earlier(self, key: str) -> ev.SubAnswer | None:
        """This cell's answer, or else one that a dead cell paid for."""
        if own := self._own(key):
            return own
        for dead, answers in self._session.state.spare_answers.items():
            if (spare := answers.get(key)) and not spare.is_error:
                await self._session.commit(ev.SubAnswer(self._call, key, spare.text, False, dead))
                return spare
        return None

    async def _ask_model(self, body: AskModel, key: str) -> Reply:
        if body.schema is None:
            return Reply(await self._complete([ev.Message(body.prompt)], body.model, key))
        from treadle.kernel.schemas import Schema

        schema = Schema(body.schema)
        history: list[ev.Turn] = [ev.Message(f"{body.prompt}\n\n{schema.instruction}")]
        for attempt in range(SCHEMA_ATTEMPTS):
            text = await self._complete(history, body.model, f"{key}/{attempt}")
            try:
                return Reply(schema.fitted(text), is_json=True)
            except ValueError as error:
                fault = str(error)
            history = [*history, ev.Message(f"This answer of yours {fault}. Try again.\n{text}")]
        raise ToolError(f"after {SCHEMA_ATTEMPTS} attempts, the answer {fault}")

    async def _complete(self, history: list[ev.Turn], name: str | None, key: str) -> str:
        session = self._session

        def record(reply: ev.Reply) -> list[ev.Event]:
            faults = {"length": "the answer was cut off", "refusal": "the model declined"}
            text = f"{faults[reply.stop]}: {reply.text}" if reply.stop in faults else reply.text
            return [ev.SubAnswer(self._call, key, text, reply.stop in faults)]

        async def send(patience: float) -> None:
            settings = with_model(session.state.settings, name or session.state.settings.model)
            model = session.open_model(settings.model, settings.base_url)
            masked = [session.place.clean(turn) for turn in history]
            request = ModelRequest(SYSTEM, (), masked, patience=patience)
            await budget.complete(session, model, request, record)

        if not await self._earlier(key):
            await outages.outlast(session, send)
        answer = session.state.sub_answers[self._call][key]
        if answer.is_error:
            raise ToolError(answer.text)
        return answer.text

    async def _ask_agent(self, body: AskAgent, key: str, id: str) -> ev.SubAnswer:
        session, given = self._session, None
        if Delegate.name not in session.equipment.offered:
            raise ToolError("this session may start no agent: see [agents] depth, and --tools")
        if bytes(body.data) != b"null":
            given = await asyncio.to_thread(inputs.store_value, session.runtime.home, body.data)
            given = Input(given.id, session.place.clean_text(given.notice))
        task = session.place.clean_text(body.task)
        arguments = DelegateArguments(
            task, body.model, body.read_only, asdict(given) if given else None
        )
        call = ToolCall(Delegate.name, msgspec.json.encode(arguments).decode(), id)
        return await self._perform(call, key, self._delegate)

    async def _perform(
        self, call: ToolCall, key: str, tool: Tool[Any] | None = None
    ) -> ev.SubAnswer:
        session = self._session
        if call.id not in session.state.calls:
            await session.commit(ev.InnerCall(self._call, key, call))
        await calls.perform_inner(session, session.state.calls[call.id], tool)
        return session.state.sub_answers[self._call][key]
