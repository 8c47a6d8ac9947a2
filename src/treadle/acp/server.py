"""Answers the protocol's methods. An editor's session id is Treadle's."""

import base64
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import acp
from acp import schema
from acp.stdio import stdio_streams

from treadle import slash
from treadle.acp.session import EditorSession
from treadle.client import queries
from treadle.core.errors import TreadleError, UsageError
from treadle.runtime.runtime import Runtime
from treadle.sessions.caller import CallerResources
from treadle.sessions.validation import new_id, working_directory
from treadle.settings.mcp import McpServer
from treadle.settings.options import Options
from treadle.transcript.markdown import fenced

INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
MAX_LISTED = 200
MODES = {
    "read-only": "Finds out and reports, and changes nothing",
    "ask": "Asks before each change and command",
    "auto": "Works in the project, and asks before going beyond it",
    "full": "Never asks, and has no sandbox",
}


class EditorServer:
    def __init__(self, runtime: Runtime, options: Options) -> None:
        self._runtime, self._options = runtime, options
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="treadle", version=version("treadle")),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[object] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_protocol_errors():
            session = await self._attach(new_id(), cwd, mcp_servers)
            modes = await _modes(session)
        session.open()
        return schema.NewSessionResponse(session_id=session.id, modes=modes)

    async def load_session(
        self, session_id: str, mcp_servers: Sequence[object] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_protocol_errors():
            row = await queries.find(self._runtime, session_id)
            if row.id != session_id:
                raise UsageError(f"there is no session {session_id}", f"Did you mean {row.id}?")
            session = await self._attach(row.id, row.settings.cwd, mcp_servers)
            await session.replay()
            modes = await _modes(session)
        session.open()
        return schema.LoadSessionResponse(modes=modes)

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with _as_protocol_errors():
            directory = str(working_directory(cwd)) if cwd else None
            rows = await queries.roots(self._runtime, MAX_LISTED, cwd=directory)
        listed = [
            schema.SessionInfo(
                session_id=row.id,
                cwd=row.settings.cwd,
                title=row.title,
                updated_at=datetime.fromtimestamp(row.updated, UTC).isoformat(),
            )
            for row in rows
        ]
        return schema.ListSessionsResponse(sessions=listed)

    async def prompt(
        self, session_id: str, prompt: Sequence[object], **_: Any
    ) -> schema.PromptResponse:
        with _as_protocol_errors():
            reason = await self._open(session_id).prompt(*_text_and_images(prompt))
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        with _as_protocol_errors():
            await slash.submit(self._open(session_id).context, f"/mode {mode_id}")
        return schema.SetSessionModeResponse()

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _attach(self, id: str, cwd: str, servers: Sequence[object] | None) -> EditorSession:
        directory = working_directory(cwd)
        caller = CallerResources(attended=True, mcp=_mcp_servers(servers))
        if earlier := self._sessions.get(id):
            await earlier.close()
        context = slash.CommandContext(self._runtime, directory, id, self._options.copy(), caller)
        self._sessions[id] = EditorSession(self._editor, context)
        return self._sessions[id]

    def _open(self, id: str) -> EditorSession:
        if id not in self._sessions:
            raise UsageError(f"session {id} is not open", "Create or load it first.")
        return self._sessions[id]


async def _modes(session: EditorSession) -> schema.SessionModeState:
    modes = [schema.SessionMode(id=id, name=id, description=text) for id, text in MODES.items()]
    return schema.SessionModeState(current_mode_id=await session.mode(), available_modes=modes)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except TreadleError as error:
        code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
        raise acp.RequestError(code, str(error)) from None


async def serve(runtime: Runtime, options: Options) -> None:
    """Speaks the protocol until the editor closes standard input."""
    if not {stat.S_IFMT(os.fstat(fd).st_mode) for fd in (0, 1)} <= {stat.S_IFIFO, stat.S_IFSOCK}:
        raise UsageError("treadle acp talks to an editor over pipes", "Have the editor start it.")
    # Whatever a plug-in or a library prints must not land among the protocol's messages.
    protocol = os.fdopen(os.dup(1), "w")
    os.dup2(sys.stderr.fileno(), 1)
    with redirect_stdout(protocol):
        reader, writer = await stdio_streams()
    server = EditorServer(runtime, options)
    try:
        await acp.run_agent(cast(acp.Agent, server), writer, reader)
    finally:
        await server.close()


def _text_and_images(blocks: Sequence[object]) -> tuple[str, list[bytes]]:
    """Reads a prompt's text, with attached files after it, and its images."""
    text, attached, images = "", "", []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                text += block.text
            case schema.ImageContentBlock():
                images.append(_decoded(block.data))
            case schema.ResourceContentBlock():
                text += f" {_name(block.uri)} "
            case schema.EmbeddedResourceContentBlock(resource=file):
                text += f" {_name(file.uri)} "
                if isinstance(file, schema.TextResourceContents):
                    attached += f"\n\n{_name(file.uri)}:\n{fenced(file.text)}"
            case _:
                raise UsageError("a prompt can hold only text, images and files")
    return text.strip() + attached, images


def _name(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if urlsplit(uri).scheme == "file" else uri


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except ValueError:
        raise UsageError("an image of the prompt is not in base64") from None


def _mcp_servers(given: Sequence[object] | None) -> dict[str, McpServer]:
    found = {}
    for each in given or ():
        if isinstance(each, schema.McpServerStdio):
            env = {variable.name: variable.value for variable in each.env}
            found[each.name] = McpServer(each.command, tuple(each.args), env)
        elif isinstance(each, schema.HttpMcpServer | schema.SseMcpServer):
            headers = {header.name: header.value for header in each.headers}
            found[each.name] = McpServer(url=each.url, headers=headers, transport=each.type)
    return found
