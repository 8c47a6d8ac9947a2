"""Where a typed line goes."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from treadle.client.session import send_or_raise
from treadle.core.errors import UsageError
from treadle.core.mail import Say
from treadle.goals import PREFLIGHT, has_preflight
from treadle.runtime.lifecycle import Draft
from treadle.sessions import resume, start, steer
from treadle.sessions.prompts import ImageSource, denied_by, expand, images_from, prompt_named
from treadle.settings.documents import RESERVED
from treadle.settings.options import ENCODING, PROTECT, Options
from treadle.settings.skills import Skill, list_skills
from treadle.settings.templates import Template, list_templates
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.table import ALIASES, COMMANDS, Command
from treadle.transcript import markdown as md

# A path, such as /etc/hosts, does not match.
_COMMAND = re.compile(r"/([\w.:-]+)(?:\s+(.*))?", re.DOTALL)
# Other agents' commands whose work is done in a shell here.
ELSEWHERE = {
    "login": "Run `treadle login PROVIDER` in a shell.",
    "logout": "Run `treadle logout PROVIDER` in a shell.",
    **dict.fromkeys(("config", "settings", "hooks"), "`!treadle config` shows what applies."),
}


def is_command(text: str) -> bool:
    return text.lstrip().startswith(("/", "!"))


def command_named(context: CommandContext, name: str) -> Command | None:
    """Finds the built-in command, unless a template or a skill has taken its place."""
    command = COMMANDS.get(name) or ALIASES.get(name)
    return None if command and name not in RESERVED and name in _prompts(context) else command


async def submit(
    context: CommandContext,
    text: str,
    *,
    images: Sequence[ImageSource] = (),
    after: bool = False,
    key: str | None = None,
) -> SlashResult:
    """Runs a command, or else steers the session's unfinished run or starts its next one."""
    if typed := _COMMAND.fullmatch(text.strip()):
        name = typed[1].casefold()
        if command := command_named(context, name):
            return await command.run(context, typed[2] or "")
        if not (prompt_named(name, context.home, context.cwd) or os.path.exists(f"/{typed[1]}")):
            known = [each for each, _ in await completions(context)]
            near = get_close_matches(name[:80], known, n=1)
            hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
            raise UsageError(f"there is no command /{typed[1][:80]}", ELSEWHERE.get(name, hint))
    if text.startswith("!"):
        private = text.startswith("!!")
        return await _shell(context, text[1 + private :].strip(), private=private)
    return await say(context, text, images=images, after=after, key=key)


async def _shell(context: CommandContext, command: str, *, private: bool) -> SlashResult:
    from treadle.client.shell import run_shell

    environment = context.environment()
    output = await run_shell(
        context.runtime,
        environment,
        await context.workspace(),
        command,
        session=context.session,
        preface=context.preface,
        show=context.show,
        private=private,
    )
    shown = md.block(f"$ {environment.clean_text(command)}\n{output}")
    return SlashResult(md.joined(shown, "The model is not told of this." * private))


async def say(
    context: CommandContext,
    text: str,
    *,
    images: Sequence[ImageSource] = (),
    after: bool = False,
    key: str | None = None,
    once: Options | None = None,
    typed: str | None = None,
) -> SlashResult:
    """Steers the unfinished run, or else starts one, with the further options `once`.

    `typed` is the command for which `text` stands.
    """
    row = await context.stored()
    if row and not row.finished:
        workspace = Path(row.settings.cwd)
        if denied_by(text, context.home, workspace):
            raise UsageError(
                f"{text.split()[0]} has `disallowed-tools`, so it needs a run of its own",
                "Send it when this run has ended.",
            )
        encoding, mask = (
            ENCODING.get(row.settings),
            context.runtime.environment(workspace).clean_text,
        )
        message = expand(text, context.home, workspace, row.settings.grant, encoding, mask)
        said = Say(
            message.text,
            message.images + images_from(images, workspace),
            after,
            typed=typed or message.typed,
        )
        return await _steer(context, row.id, said, key)
    runtime = context.runtime
    if row and key and await steer.is_key_used(runtime, row.id, key):
        return SlashResult()
    if row and row.parent:
        raise UsageError(f"{row.id} is a child session that has ended", f"Go on in {row.root}.")
    cwd, options = None if row else context.cwd, context.next_options(row) | (once or Options())
    run = await start.draft(runtime, text, context.session, cwd, options, context.caller, images)
    if typed:
        run = run._replace(
            message=run.environment.clean(replace(run.message, typed=typed)), title=typed
        )
    if _skips_preflight(run):
        run = run._replace(settings=PREFLIGHT.set(run.settings, False))
    if row and key:
        driver = await start.begin(runtime, run, partial(steer.use_key, session=row.id, key=key))
    else:
        driver = await start.begin(runtime, run._replace(mail=() if row else context.preface))
    context.forget_plan()
    context.go_to(driver.session.row)
    return SlashResult()


def _skips_preflight(run: Draft) -> bool:
    """Whether a message goes to the model at once, and not after a trial of the config's checks.

    With protected files a trial is still needed, to learn what the checks write.
    """
    asked = run.given.keys() & {"until", "goal", "preflight"}
    is_wanted = (
        asked or run.environment.config.options.get("preflight") or PROTECT.get(run.settings)
    )
    return has_preflight(run.settings) and not is_wanted


async def _steer(context: CommandContext, session: str, said: Say, key: str | None) -> SlashResult:
    key = await send_or_raise(context.runtime, session, said, key)
    # The run may have lost its runner, or ended just before the text was stored.
    row = await context.row()
    if not row.parent and (row.finished or row.status == "interrupted"):
        await resume.resume_if_unheld(context.runtime, row, context.caller)
    return SlashResult(key=key)


async def completions(context: CommandContext) -> list[tuple[str, str]]:
    """Lists commands, templates and skills by name. Of two with one name, the first wins."""
    found = {command.name: command.summary for command in COMMANDS.values()}
    found |= {name: f"{each.summary} (/{each.name})" for name, each in ALIASES.items()}
    return list((found | _prompts(context)).items())


def _prompts(context: CommandContext) -> dict[str, str]:
    """Describes the templates and the skills, by the names that call them."""
    templates = list_templates(context.home, context.cwd).items
    skills = list_skills(context.home, context.cwd).items
    found: dict[str, Template | Skill] = {**templates, **skills, **templates}
    return {
        _free_name(name, each): " · ".join(filter(None, [each.invocation.hint, each.description]))
        for name, each in found.items()
    }


def _free_name(name: str, prompt: Template | Skill) -> str:
    """Where a command has its name, it goes by Codex's or pi's longer one."""
    prefix = "prompts" if isinstance(prompt, Template) else "skill"
    return f"{prefix}:{name}" if name in RESERVED else name
