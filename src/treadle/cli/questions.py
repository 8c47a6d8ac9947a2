"""Puts a run's questions to the person at the terminal."""

import asyncio
import os
import sys
import termios

from treadle.cli.progress import Progress
from treadle.client import queries
from treadle.client.session import Session
from treadle.core.errors import UsageError
from treadle.core.events import Question
from treadle.runtime.questions import ALWAYS
from treadle.runtime.runtime import Runtime
from treadle.sessions import steer

PROMPTS = {
    "approval": "y, n, or a reason to deny",
    "limit": "y or n",
    "unknown-outcome": "y, n, or what to tell the model",
    "ask": "your answer",
}
MAX_LINE_BYTES = 65_536


def at_terminal() -> bool:
    """Says whether a person can be asked. In the background, reading would suspend us."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def ask_all(runtime: Runtime, session: str, progress: Progress) -> bool:
    """Asks until no question is open. Returns False if the input ends first."""
    while open_now := await queries.open_questions(runtime, session):
        asked = open_now[0]
        question = asked.question
        progress.question(question, asked.session)
        # What was typed before the question was shown is no answer to it.
        termios.tcflush(0, termios.TCIFLUSH)
        print(f"[{_prompt(question)}] ", end="", file=sys.stderr, flush=True)
        line = await _line_while_open(runtime, session, question)
        if not line:
            print(file=sys.stderr)
        if line == "":
            return False
        if line and line.strip():
            answer = _meaning(line, question)
            try:
                await Session(runtime, session).answer(answer, question=question.id)
            except UsageError as error:
                progress.line(error.message, fg="red")
    return True


def _prompt(question: Question) -> str:
    if question.kind == "approval" and ALWAYS in question.options:
        return "y, a for always, n, or a reason to deny"
    return PROMPTS[question.kind]


def _meaning(line: str, question: Question) -> str:
    numbered = {str(number): option for number, option in enumerate(question.options, 1)}
    return numbered.get(line.strip(), line.strip()) if question.kind == "ask" else line.strip()


async def _line_while_open(runtime: Runtime, session: str, question: Question) -> str | None:
    """Reads a line, or returns None if the question is settled from somewhere else."""
    loop, lines = asyncio.get_running_loop(), []

    def read() -> None:
        loop.remove_reader(0)
        try:
            lines.append(os.read(0, MAX_LINE_BYTES).decode(errors="replace"))
        except OSError:
            lines.append("")
        runtime.store_changed.fire()

    loop.add_reader(0, read)
    try:
        while not lines:
            still_open = await queries.open_questions(runtime, session)
            if all(asked.question.id != question.id for asked in still_open):
                return None
            if not lines:
                await runtime.store_changed.wait(steer.HOLDER_SECONDS)
    finally:
        loop.remove_reader(0)
    return lines[0]
