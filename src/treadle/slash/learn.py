"""/learn and /create-skill. A read-only fork writes the words; only the user's yes saves them."""

import json
import os
import re
from pathlib import Path

import msgspec

from treadle.core.content import Value
from treadle.core.errors import TreadleError, UsageError
from treadle.core.text import plain
from treadle.settings import instructions, skills
from treadle.settings.documents import MAX_DESCRIPTION_CHARS, file_named, read_markdown
from treadle.settings.project import PROJECT_FOLDER, project_root
from treadle.slash import instruction_edits
from treadle.slash.context import Desk, Outcome
from treadle.slash.goals import side_answer
from treadle.slash.instruction_edits import Amendment
from treadle.slash.project import refresh
from treadle.slash.table import COMMANDS
from treadle.transcript import markdown as md
from treadle.workspace import text

# As the Agent Skills specification has it.
SKILL_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")


class Proposal(Value, frozen=True):
    text: str
    # With no skill, it is for the project's instructions.
    skill: str | None = None
    description: str | None = None
    replaces: str | None = None


async def learn(desk: Desk, arguments: str) -> Outcome:
    if arguments.casefold() == "undo":
        undone = instruction_edits.undo(desk)
        said = f"Took back the change to {md.code(undone.path)}. {await refresh(desk)}"
        return Outcome(said, diff=undone.diff)
    focus = f"The user wants lessons about this: {arguments}" if arguments else ""
    proposal = await _proposed(desk, "learn.md", focus)
    if not proposal.text.strip():
        return Outcome("The model found nothing worth keeping.")
    return await _offer(desk, proposal)


async def create_skill(desk: Desk, arguments: str) -> Outcome:
    name, *rest = arguments.split(maxsplit=1)
    name, purpose = _skill_name(name), "".join(rest)
    if taken := skills.list_skills(desk.home, await desk.workspace()).items.get(name):
        raise UsageError(f"there is already a skill {name}", f"Edit {taken.path}, or use /learn.")
    if await desk.stored():
        draft = await _proposed(desk, "create_skill.md", f"Its name is {name}. {purpose}")
    elif purpose:
        draft = Proposal(purpose, description=purpose)
    else:
        raise UsageError("there is no session to draft it from", f"Write /create-skill {name} …")
    return await _offer(desk, Proposal(draft.text, name, draft.description or purpose))


async def _proposed(desk: Desk, prompt: str, wish: str) -> Proposal:
    question = f"{Path(__file__).with_name(prompt).read_text()}\n{wish}".strip()
    answer = await side_answer(desk, question)
    try:
        # Models put a fence or a sentence around it.
        found, _ = json.JSONDecoder(strict=False).raw_decode(answer, answer.index("{"))
        return msgspec.convert(found, Proposal)
    except (ValueError, RecursionError):
        raise TreadleError("the model's proposal cannot be read", "Try again.") from None


async def _offer(desk: Desk, proposal: Proposal) -> Outcome:
    amendment = _amendment(desk, proposal, await desk.workspace())
    if amendment.before == amendment.after:
        return Outcome(f"{md.code(amendment.path)} says that already.")
    if not await instruction_edits.propose(desk, amendment, f"Save this in {amendment.path}?"):
        return Outcome("Nothing was saved.")
    saved = f"Saved in {md.code(amendment.path)}. `/learn undo` takes it back."
    return Outcome(f"{saved} {await refresh(desk)}", diff=amendment.diff)


def _amendment(desk: Desk, proposal: Proposal, workspace: Path) -> Amendment:
    """The model names a skill or nothing, and never a path."""
    clean = desk.place().clean_text
    target, words = _target(desk, proposal.skill, workspace), plain(clean(proposal.text)).strip()
    if os.path.lexists(target):
        # Refuses a link to something that is not Markdown.
        read_markdown(target)
    path = os.path.realpath(target)
    before = instruction_edits.read(path)
    if before is None:
        description = plain(clean(proposal.description or ""))
        front = _front_matter(target.parent.name, description) if proposal.skill else ""
        after = f"{front}{words}\n".encode()
    elif proposal.replaces:
        after = text.replace(before, [(clean(proposal.replaces), words)])
    elif words in (old := text.shown(before)):
        after = before
    else:
        gap = "" if not old or old.endswith("\n\n") else "\n" if old.endswith("\n") else "\n\n"
        after = before + f"{gap}{words}\n".encode().replace(b"\n", text.usual_ending(before))
    if not proposal.skill and len(text.shown(after)) > instructions.MAX_FILE_CHARS:
        raise UsageError(
            f"{path} would pass {instructions.MAX_FILE_CHARS:,} characters, the most that is read",
            "Shorten it, or ask for a skill.",
        )
    return Amendment(path, before, after)


def _target(desk: Desk, skill: str | None, workspace: Path) -> Path:
    root = project_root(workspace)
    if not skill:
        # A new AGENTS.md would hide the CLAUDE.md beside it.
        return file_named(root, *instructions.FILE_NAMES) or root / instructions.FILE_NAMES[0]
    if known := skills.list_skills(desk.home, workspace).items.get(skill.casefold()):
        return known.path
    return root / PROJECT_FOLDER / skills.FOLDER / _skill_name(skill) / skills.FILE_NAME


def _skill_name(typed: str) -> str:
    if not SKILL_NAME.fullmatch(name := typed.casefold().removeprefix("/")):
        raise UsageError(
            f"{typed[:80]!r} cannot name a skill", "Use up to 64 letters, digits and hyphens."
        )
    if name in COMMANDS:
        raise UsageError(f"/{name} is a command, and would hide a skill of that name")
    return name


def _front_matter(name: str, description: str) -> str:
    if not (line := " ".join(description.split())[:MAX_DESCRIPTION_CHARS]):
        raise TreadleError(f"the model gave the skill {name} no description", "Try again.")
    return f"---\nname: {name}\ndescription: {json.dumps(line, ensure_ascii=False)}\n---\n\n"
