"""`!command` on the page. It outlasts its request, so any tab can watch its output or stop it."""

import asyncio
from dataclasses import replace

from aiohttp import web

from treadle import slash
from treadle.core.errors import TreadleError
from treadle.runtime.runtime import Runtime
from treadle.server.routing import HttpCall
from treadle.server.sessions import Empty
from treadle.server.web.rendering import PageUpdate, change, fragment, page, respond_with

MAX_OUTPUT_CHARS = 20_000
MAX_REMEMBERED = 50


class Shell:
    def __init__(self, key: str, context: slash.CommandContext, typed: str) -> None:
        self.key, self.session = key, context.session
        self.command = context.environment().clean_text(typed[1:].strip())
        self.output = ""
        # Markdown, once it has ended by itself.
        self.report = ""
        self.error = ""
        self.task = asyncio.create_task(self._run(replace(context, show=self._add), typed))

    def _add(self, text: str) -> None:
        self.output = (self.output + text)[-MAX_OUTPUT_CHARS:]

    async def _run(self, context: slash.CommandContext, typed: str) -> None:
        root = (await context.row()).root
        try:
            self.report = (await slash.submit(context, typed)).text
        except (TreadleError, OSError) as error:
            self.error = str(error)
        finally:
            # The command is told in the log, with no driver to tell the streams.
            context.runtime.nudge(root)


class Shells:
    def __init__(self, runtime: Runtime) -> None:
        self.by_key: dict[str, Shell] = {}

    def start(self, key: str, context: slash.CommandContext, typed: str) -> PageUpdate:
        for old in [each for each in self.by_key.values() if each.task.done()][:-MAX_REMEMBERED]:
            del self.by_key[old.key]
        shell = self.by_key[key] = Shell(key, context, typed)
        return PageUpdate(html=fragment("shell", key, shell))

    def running_in(self, session: str) -> list[Shell]:
        return [it for it in self.by_key.values() if it.session == session and not it.task.done()]

    async def close(self) -> None:
        tasks = [shell.task for shell in self.by_key.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def show(call: HttpCall, id: str) -> web.Response:
    return respond_with(fragment("shell", id, call.runtime.shared(Shells).by_key.get(id)))


async def stop(call: HttpCall, id: str, body: Empty) -> PageUpdate:
    if shell := call.runtime.shared(Shells).by_key.get(id):
        shell.task.cancel()
        await asyncio.wait([shell.task])
    return PageUpdate()


ROUTES = [page("/web/shells/{id}", show), change("/shells/{id}/stop", stop)]
