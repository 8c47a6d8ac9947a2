"""/learn and /create-skill. A read-only fork writes the words; only the user's yes saves them."""

import json
from pathlib import Path

import msgspec

from treadle.client import lessons
from treadle.client.lessons import Lesson
from treadle.core.errors import TreadleError, UsageError
from treadle.settings import skills
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.goals import side_answer
from treadle.slash.project import refresh
from treadle.slash.table import RESERVED
from treadle.transcript import markdown as md


async def learn(context: CommandContext, arguments: str) -> SlashResult:
    if arguments.casefold() == "undo":
        undone = lessons.undo(context.home, context.cwd)
        said = f"Took back the change to {md.code(undone.path)}. {await refresh(context)}"
        return SlashResult(said, diff=undone.diff)
    focus = f"The user wants lessons about this: {arguments}" if arguments else ""
    lesson = await _proposed(context, "learn.md", focus)
    if not lesson.text.strip():
        return SlashResult("The model found nothing worth keeping.")
    return await _offer(context, lesson)


async def create_skill(context: CommandContext, arguments: str) -> SlashResult:
    name, *rest = arguments.split(maxsplit=1)
    name, purpose = lessons.skill_name(name, RESERVED), "".join(rest)
    if taken := skills.list_skills(context.home, await context.workspace()).items.get(name):
        raise UsageError(f"there is already a skill {name}", f"Edit {taken.path}, or use /learn.")
    if await context.stored():
        draft = await _proposed(context, "create_skill.md", f"Its name is {name}. {purpose}")
    elif purpose:
        draft = Lesson(purpose, description=purpose)
    else:
        raise UsageError("there is no session to draft it from", f"Write /create-skill {name} …")
    return await _offer(context, Lesson(draft.text, name, draft.description or purpose))


async def _proposed(context: CommandContext, prompt: str, request: str) -> Lesson:
    question = f"{Path(__file__).with_name(prompt).read_text()}\n{request}".strip()
    answer = await side_answer(context, question)
    try:
        # Models put a fence or a sentence around it.
        found, _ = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))
        return msgspec.convert(found, Lesson)
    except (ValueError, RecursionError):
        raise TreadleError("the model's proposal cannot be read", "Try again.") from None


async def _offer(context: CommandContext, lesson: Lesson) -> SlashResult:
    target = lessons.target_of(lesson, context.home, await context.workspace(), RESERVED)
    amendment = lessons.amendment_for(lesson, target, context.environment().clean_text)
    if amendment.before == amendment.after:
        return SlashResult(f"{md.code(amendment.path)} says that already.")
    if not await context.confirm(f"Save this in {amendment.path}?", amendment.diff):
        return SlashResult("Nothing was saved.")
    lessons.save(context.home, context.cwd, amendment)
    saved = f"Saved in {md.code(amendment.path)}. `/learn undo` takes it back."
    return SlashResult(f"{saved} {await refresh(context)}", diff=amendment.diff)
