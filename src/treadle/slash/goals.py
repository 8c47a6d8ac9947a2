"""Commands that put the model to work: /goal, /init and /compact."""

from pathlib import Path
from typing import Any

from treadle.attempts import ATTEMPT_OPTIONS
from treadle.core.mail import Change
from treadle.goals.terms import check_terms, terms_of
from treadle.lessons.amendments import instructions_file
from treadle.sessions.change import adjust
from treadle.settings.options import settings_from
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.dispatch import say
from treadle.transcript import markdown as md


async def goal(context: CommandContext, arguments: str) -> SlashResult:
    row = await context.stored()
    running = row if row and not row.finished else None
    if not arguments:
        settings = running.settings if running else settings_from(context.options, "", "")
        conditions = terms_of(settings).conditions()
        lines = (line.removeprefix("- ") for line in conditions.splitlines())
        return SlashResult(md.listed("The run completes only when:", lines) or "There is no goal.")
    terms: Any
    if arguments.casefold() == "off":
        if running:
            off = Change(options={"goal": None, "until": None}, reload=True)
            await adjust(context.runtime, running.id, off)
        dropped = ("goal", "until", *ATTEMPT_OPTIONS)
        terms = {k: v for k, v in context.options.items() if k not in dropped}
        context.options = terms
        return SlashResult("The goal is dropped.")
    if arguments.startswith("!"):
        command = arguments[1:].strip()
        terms, prompt = {"until": [command]}, f"Make this command succeed: {command}"
    else:
        terms, prompt = {"goal": arguments}, f"Reach this goal: {arguments}"
    check_terms(settings_from(terms, str(context.cwd), ""))
    if running:
        await adjust(context.runtime, running.id, Change(options=terms, reload=True))
    return await say(context, prompt, once=terms)


async def init(context: CommandContext, arguments: str) -> SlashResult:
    file = instructions_file(await context.workspace())
    prompt = Path(__file__).with_name("init.md").read_text().replace("{file}", str(file))
    return await say(context, f"{prompt}\n{arguments}".strip(), typed=f"/init {arguments}".strip())


async def compact(context: CommandContext, arguments: str) -> SlashResult:
    done = await (await context.handle()).compact(arguments)
    # The transcript tells of one that was made.
    return SlashResult("" if done.status == "compacted" else f"{done}.".capitalize())
