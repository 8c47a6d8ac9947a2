"""Where a typed line goes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from treadle.app import starting, steering
from treadle.app.prompts import ImageSource, expand, images_from
from treadle.app.slash.desk import Desk, Outcome
from treadle.app.slash.table import COMMANDS
from treadle.core.errors import SessionBusy, UsageError
from treadle.core.mail import Say
from treadle.settings.reading import suggestion
from treadle.settings.skills import list_skills
from treadle.settings.templates import list_templates
from treadle.store.sessions import SessionRow

# A path, such as /etc/hosts, does not match.
_COMMAND = re.compile(r"/([\w.-]+)(?:\s+(.*))?", re.DOTALL)


async def submit(
    desk: Desk,
    text: str,
    *,
    images: Sequence[ImageSource] = (),
    after: bool = False,
    key: str | None = None,
) -> Outcome:
    """Runs a command, or else steers the session's unfinished run or starts its next one."""
    if typed := _COMMAND.fullmatch(text.strip()):
        name = typed[1].casefold()
        if name in COMMANDS:
            return await COMMANDS[name].run(desk, typed[2] or "")
        known = [each for each, _ in await completions(desk)]
        if name not in known and not Path("/", typed[1]).exists():
            raise UsageError(f"there is no command /{typed[1][:80]}", suggestion(name, known))
    row = await desk.stored()
    if row and not row.finished:
        return await _steer(desk, row, text, images, after, key)
    cwd = row.settings.cwd if row else desk.cwd
    driver = await starting.start(
        desk.runtime, text, desk.session, cwd, desk.options, desk.supplies, images
    )
    desk.session = driver.session.id
    return Outcome()


async def _steer(
    desk: Desk,
    row: SessionRow,
    text: str,
    images: Sequence[ImageSource],
    after: bool,
    key: str | None,
) -> Outcome:
    cwd = Path(row.settings.cwd)
    message = expand(text, desk.runtime.home, cwd, row.settings.grant)
    say = Say(message.text, message.images + images_from(images, cwd), after)
    if not (receipt := await steering.send(desk.runtime, row.id, say, key)):
        raise UsageError(f"cannot send this: {receipt.reason}")
    # The run may have lost its runner, or ended just before the text was stored.
    row = await desk.row()
    if not row.parent and (row.finished or row.status == "interrupted"):
        with suppress(SessionBusy):
            await starting.resume(desk.runtime, row, {}, desk.supplies)
    return Outcome(key=receipt.key)


async def completions(desk: Desk) -> list[tuple[str, str]]:
    """Commands, templates and skills, without the slash. Of two with one name, the first wins."""
    found = {command.name: command.summary for command in COMMANDS.values()}
    for name, template in list_templates(desk.runtime.home, desk.cwd).items.items():
        found.setdefault(name, template.description)
    for name, skill in list_skills(desk.runtime.home, desk.cwd).items.items():
        found.setdefault(name, skill.description)
    return list(found.items())
