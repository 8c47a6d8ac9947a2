"""Where a typed line goes."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from treadle.client.session import send_or_raise
from treadle.core.errors import UsageError
from treadle.core.mail import Say
from treadle.sessions import resume, start, steer
from treadle.sessions.prompts import ImageSource, expand, images_from
from treadle.settings.options import Options
from treadle.settings.skills import list_skills
from treadle.settings.templates import list_templates
from treadle.slash.context import Desk, SlashResult
from treadle.slash.table import COMMANDS
from treadle.transcript import markdown as md

# A path, such as /etc/hosts, does not match.
_COMMAND = re.compile(r"/([\w.-]+)(?:\s+(.*))?", re.DOTALL)


def is_command(text: str) -> bool:
    return text.lstrip().startswith(("/", "!"))


async def submit(
    desk: Desk,
    text: str,
    *,
    images: Sequence[ImageSource] = (),
    after: bool = False,
    key: str | None = None,
) -> SlashResult:
    """Runs a command, or else steers the session's unfinished run or starts its next one."""
    if typed := _COMMAND.fullmatch(text.strip()):
        name = typed[1].casefold()
        if name in COMMANDS:
            return await COMMANDS[name].run(desk, typed[2] or "")
        known = [each for each, _ in await completions(desk)]
        if name not in known and not os.path.exists(f"/{typed[1]}"):
            near = get_close_matches(name[:80], known, n=1)
            hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
            raise UsageError(f"there is no command /{typed[1][:80]}", hint)
    if text.startswith("!"):
        return await _shell(desk, text[1:].strip())
    return await say(desk, text, images=images, after=after, key=key)


async def _shell(desk: Desk, command: str) -> SlashResult:
    from treadle.client.shell import run_shell

    place = desk.place()
    output = await run_shell(
        desk.runtime,
        place,
        await desk.workspace(),
        command,
        session=desk.session,
        preface=desk.preface,
        show=desk.show,
    )
    return SlashResult(md.block(f"$ {place.clean_text(command)}\n{output}"))


async def say(
    desk: Desk,
    text: str,
    *,
    images: Sequence[ImageSource] = (),
    after: bool = False,
    key: str | None = None,
    once: Options | None = None,
) -> SlashResult:
    """Steers the unfinished run, or else starts one, with the further options `once`."""
    row = await desk.stored()
    if row and not row.finished:
        workspace = Path(row.settings.cwd)
        message = expand(text, desk.home, workspace, row.settings.grant)
        said = Say(message.text, message.images + images_from(images, workspace), after)
        return await _steer(desk, row.id, said, key)
    runtime = desk.runtime
    if row and key and await steer.is_key_used(runtime, row.id, key):
        return SlashResult()
    if row and row.parent:
        raise UsageError(f"{row.id} is a child session that has ended", f"Go on in {row.root}.")
    cwd, options = None if row else desk.cwd, desk.next_options(row) | (once or Options())
    run = await start.draft(runtime, text, desk.session, cwd, options, desk.supplies, images)
    if row and key:
        driver = await start.begin(runtime, run, partial(steer.use_key, session=row.id, key=key))
    else:
        driver = await start.begin(runtime, run._replace(mail=() if row else desk.preface))
    desk.forget_plan()
    desk.go_to(driver.session.row)
    return SlashResult()


async def _steer(desk: Desk, session: str, said: Say, key: str | None) -> SlashResult:
    key = await send_or_raise(desk.runtime, session, said, key)
    # The run may have lost its runner, or ended just before the text was stored.
    row = await desk.row()
    if not row.parent and (row.finished or row.status == "interrupted"):
        await resume.resume_if_unheld(desk.runtime, row, desk.supplies)
    return SlashResult(key=key)


async def completions(desk: Desk) -> list[tuple[str, str]]:
    """Lists commands, templates and skills by name. Of two with one name, the first wins."""
    found = {command.name: command.summary for command in COMMANDS.values()}
    for name, template in list_templates(desk.home, desk.cwd).items.items():
        found.setdefault(name, template.description)
    for name, skill in list_skills(desk.home, desk.cwd).items.items():
        found.setdefault(name, skill.description)
    return list(found.items())
