"""/loop and /inbox."""

from typing import Any

from treadle.daemon.discovery import address_of
from treadle.inbox import items
from treadle.loops import operations, queries, triggers
from treadle.loops.definition import Loop, parse_trigger
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.table import verb_and_words
from treadle.transcript import markdown as md

LOOP_FORMS = {
    "list": "",
    "add": "NAME INTERVAL PROMPT",
    "edit": "NAME PROMPT",
    **dict.fromkeys(("show", "history", "run", "pause", "resume", "remove"), "NAME"),
}
INBOX_FORMS = {
    "list": "",
    "answer": "ID ANSWER",
    "claim": "ID",
    "accept": "ID",
    "resume": "ID",
    "dismiss": "ID [REASON]",
}


async def loop(context: CommandContext, arguments: str) -> SlashResult:
    runtime, (verb, words) = context.runtime, verb_and_words("loop", LOOP_FORMS, arguments)
    match verb:
        case "list":
            rows = [each.cells() for each in await queries.listed(runtime)]
            none = f"There are no loops. Add one with {md.code('/loop add ' + LOOP_FORMS['add'])}."
            return SlashResult(md.table(queries.HEADS, rows) if rows else none)
        case "add":
            return await _add(context, *words)
        case "edit":
            await operations.reword(runtime, words[0], words[1], context.caller)
        case "show":
            return SlashResult(md.block((await queries.status(runtime, words[0])).description()))
        case "history":
            rows = [each.cells() for each in await queries.history(runtime, words[0])]
            return SlashResult(md.table(queries.FIRED_HEADS, rows) if rows else "It has not fired.")
        case "run":
            going = await triggers.run_now(runtime, words[0], context.caller)
            if isinstance(going, queries.FiringSummary):
                return SlashResult(md.text(f"{going.outcome}, with no model call: {going.text}"))
            return SlashResult(f"It runs. Watch it with {md.code(f'/resume {going.session.id}')}.")
        case _:
            await getattr(operations, verb)(runtime, words[0])
    return SlashResult("Done.")


async def _add(context: CommandContext, name: str, interval: str, prompt: str) -> SlashResult:
    options: Any = context.next_options(await context.stored())
    trigger = parse_trigger(interval, context.runtime.env)
    wanted = Loop(name=name, prompt=prompt, cwd=str(context.cwd), trigger=trigger, options=options)
    added = await operations.add(context.runtime, wanted, context.caller)
    advice = " It will not fire until the daemon runs: `treadle service start`."
    idle = "" if address_of(context.home) else advice
    notice = md.text(await operations.loop_notice(context.runtime, added, context.caller.env))
    return SlashResult(f"Added {md.code(added.name)}, {added.trigger}.{idle} {notice}".rstrip())


async def inbox(context: CommandContext, arguments: str) -> SlashResult:
    runtime, (verb, words) = context.runtime, verb_and_words("inbox", INBOX_FORMS, arguments)
    match verb:
        case "answer":
            asked = await items.answer(runtime, words[0], words[1])
            return SlashResult(f"Answered, in session {md.code(asked.session)}.")
        case "dismiss":
            await items.dismiss(runtime, words[0], "".join(words[1:]))
            return SlashResult("Dismissed.")
        case "accept":
            saved = await items.accept(runtime, words[0])
            return SlashResult(f"Saved in {md.code(saved.path)}. `/learn undo` takes it back.")
        case "resume":
            row = await items.resume_failed(runtime, words[0])
            return SlashResult(f"It goes on. Watch it with {md.code(f'/resume {row.id}')}.")
        case "claim":
            driver = await items.claim(runtime, words[0], context.options, context.caller)
            context.go_to(driver.session.row)
            return SlashResult(f"Claimed. {items.offline_notice(driver)}".rstrip(), action="reload")
    shown = (f"{md.text(i.heading)}\n\n{md.block(i.details)}" for i in await items.items(runtime))
    return SlashResult(md.joined(*shown) or "The inbox is empty.")
