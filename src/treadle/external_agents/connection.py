"""Starts another agent's process, and keeps one session open in it."""

import asyncio
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any, NamedTuple, cast

import acp
from acp import schema
from pydantic import ValidationError

from treadle.core.errors import TreadleError, UsageError
from treadle.external_agents.briefing import Block
from treadle.jobs.processes import signal_group
from treadle.runtime.environment import RunEnvironment
from treadle.settings.acp import AcpAgent
from treadle.settings.mcp import McpServer
from treadle.settings.project import project_root

STDERR_KEPT_BYTES = 1000
GRACE_SECONDS = 2
# Its input is a pipe that only the runner holds, so it wakes even when the runner is killed.
GUARD = f'read _; kill -s TERM -- "-$0" && sleep {GRACE_SECONDS} && kill -s KILL -- "-$0"'


class PermissionRequest(NamedTuple):
    call: schema.ToolCallUpdate
    allowed: asyncio.Future[bool | None]


class AgentConnection:
    def __init__(self, model: str) -> None:
        self.session: str | None = None
        self.takes_images = False
        # Updates, `PermissionRequest`s, and last the finished task of the prompt.
        self.inbox: asyncio.Queue[object] = asyncio.Queue()
        self._model = model
        self._prompting: asyncio.Task[schema.PromptResponse] | None = None
        self._stderr = b""
        self._exits = AsyncExitStack()

    @property
    def alive(self) -> bool:
        return self.session is not None and self._process.returncode is None

    @property
    def _in_turn(self) -> bool:
        return self._prompting is not None and not self._prompting.done()

    async def open(
        self, agent: AcpAgent, environment: RunEnvironment, cwd: Path, earlier: str | None
    ) -> None:
        """Starts the agent, in its `earlier` session if it can load that, or else in a new one."""
        try:
            await self._spawn(agent, environment, cwd)
            async with asyncio.timeout(agent.start_timeout):
                self.session = await self._open_session(str(cwd), earlier)
        except TimeoutError:
            raise self.failure(f"it did not answer within {agent.start_timeout:g} s") from None
        except (OSError, UsageError, ValueError, acp.RequestError) as error:
            raise self.failure(error) from None

    def failure(self, cause: object) -> TreadleError:
        if isinstance(cause, ConnectionError):
            cause = "it exited"
        elif isinstance(cause, ValidationError):
            cause = "its answer does not fit the protocol"
        elif isinstance(cause, acp.RequestError) and cause.data:
            cause = f"{cause} {cause.data}"
        said = self._stderr.decode(errors="replace").strip()
        hint = "Check its [acp.NAME] table, and that it works and is signed in by itself."
        return TreadleError(f"{self._model} failed: {cause}", f"{said}\n  {hint}".strip())

    def prompt(self, blocks: Sequence[Block]) -> None:
        assert self.session
        self._prompting = asyncio.create_task(self._agent.prompt(self.session, list(blocks)))
        self._prompting.add_done_callback(self.inbox.put_nowait)

    async def cancel(self) -> None:
        with suppress(ConnectionError):
            if self.session:
                await self._agent.cancel(self.session)

    async def close(self) -> None:
        self.session = None
        await self._exits.aclose()
        if self._prompting:
            await asyncio.gather(self._prompting, return_exceptions=True)

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        """Queues an update. One from outside a turn only replays a session that it loads."""
        if self._in_turn and session_id == self.session:
            self.inbox.put_nowait(update)

    async def request_permission(
        self, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        """Has the turn decide on a call, and answers for this once.

        Never "always": the agent would stop asking, and our rules could not be applied.
        """
        allowed: bool | None = None
        if self._in_turn:
            asked = PermissionRequest(tool_call, asyncio.get_running_loop().create_future())
            self.inbox.put_nowait(asked)
            allowed = await asyncio.shield(asked.allowed)
        kind = {True: "allow_once", False: "reject_once", None: ""}[allowed]
        if chosen := next((option for option in options if option.kind == kind), None):
            outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
            return schema.RequestPermissionResponse(outcome=outcome)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def _spawn(self, agent: AcpAgent, environment: RunEnvironment, cwd: Path) -> None:
        # Its command line and variables are filled in as those of an MCP server are.
        written = McpServer(agent.command, agent.args, agent.env)
        line = written.resolved(project_root(cwd), environment.env, environment.command_env)
        self._process = process = await asyncio.create_subprocess_exec(
            line.command or "",
            *line.args,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=cwd,
            env=environment.command_env | line.env,
            start_new_session=True,
        )
        guard_line = ("/bin/sh", "-c", GUARD, str(process.pid))
        try:
            guard = await asyncio.create_subprocess_exec(
                *guard_line, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
            )
            self._exits.push_async_callback(guard.communicate)
            self._exits.callback(signal_group, guard.pid, signal.SIGKILL)
        finally:
            self._exits.push_async_callback(self._end, asyncio.create_task(self._keep_stderr()))
        self._agent = acp.connect_to_agent(cast(acp.Client, self), process.stdin, process.stdout)
        self._exits.push_async_callback(self._disconnect)

    async def _open_session(self, cwd: str, earlier: str | None) -> str:
        us = schema.Implementation(name="treadle", version=version("treadle"))
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=us)
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise ValueError(f"it speaks version {hello.protocol_version} of the protocol")
        able = hello.agent_capabilities or schema.AgentCapabilities()
        self.takes_images = bool(able.prompt_capabilities and able.prompt_capabilities.image)
        if earlier and able.load_session:
            with suppress(acp.RequestError):
                await self._agent.load_session(cwd=cwd, session_id=earlier, mcp_servers=[])
                return earlier
        return (await self._agent.new_session(cwd=cwd, mcp_servers=[])).session_id

    async def _keep_stderr(self) -> None:
        assert self._process.stderr
        while data := await self._process.stderr.read(1 << 16):
            self._stderr = (self._stderr + data)[-STDERR_KEPT_BYTES:]

    async def _disconnect(self) -> None:
        with suppress(ConnectionError):
            await self._agent.close()

    async def _end(self, reading: asyncio.Task[None]) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            signal_group(self._process.pid, number)
            with suppress(TimeoutError):
                async with asyncio.timeout(GRACE_SECONDS):
                    await self._process.wait()
        reading.cancel()
