"""Going back to an earlier message in order to edit it. It is an undo, or else a fork."""

import re

from rich.text import Text

from treadle import slash
from treadle.client import queries
from treadle.client.messages import SentMessage, changes_since
from treadle.core.events import Message
from treadle.core.text import counted, one_line
from treadle.slash.undo import take_back
from treadle.tui.controller import SessionController
from treadle.tui.dialogs import Picker, PickerItem

SHOWN_CHANGES = 8
MAX_LABEL_CHARS = 500
PUT_BACK = "Put the files back too"
KEEP = "Keep the files, and go on in a fork"
CANCEL = "Cancel"

_ATTACHED = re.compile(r'\n\n(?:<file path="([^"\n]+)">\n|\[([^\n]+?) is not attached: )')


class MessagePicker(Picker):
    HINT = "enter goes back to before it, and asks about any files · esc cancels"

    def __init__(self, messages: list[SentMessage]) -> None:
        labels = (Text(one_line(as_typed(each.message), MAX_LABEL_CHARS)) for each in messages)
        items = [PickerItem(str(number), label) for number, label in enumerate(labels)]
        super().__init__("Edit a message (the latest is first)", items)


def as_typed(message: Message) -> str:
    """Gives a message without the files that its `@` words brought, which sending brings again."""
    text = message.shown
    for found in _ATTACHED.finditer(text):
        name, typed = found[1] or found[2], text[: found.start()]
        if any(f"@{each}" in typed for each in (name, f'"{name}"', name.replace(" ", "\\ "))):
            return typed
    return text


async def go_back(controller: SessionController, sent: SentMessage) -> slash.SlashResult | None:
    """Takes the conversation back to before a message. None means that nothing was changed."""
    context = controller.context
    row = await context.row()
    answer = PUT_BACK
    if changes := await changes_since(context.runtime, row, sent):
        shown = [f"  {one_line(each)}" for each in changes[:SHOWN_CHANGES]]
        shown += [f"  and {len(changes) - SHOWN_CHANGES} more"] * (len(changes) > SHOWN_CHANGES)
        when = "since that message" if sent.is_prompt else "since that message's run began"
        text = "\n".join([f"The agent has made {counted(len(changes), 'change')} {when}:", *shown])
        # The fork of a session with a branch gets the files as they were.
        answer = await controller.choose(
            text, [PUT_BACK, *[KEEP] * (not row.settings.checkout), CANCEL]
        )
    if answer == KEEP:
        return await _fork(context, sent)
    if answer != PUT_BACK:
        return None
    request = {"runs": sent.runs} if sent.is_prompt else {"to": sent.after}
    outcome = await take_back(context, run=sent.last_run, **request)
    return outcome if outcome.action == "reload" else None


async def _fork(context: slash.CommandContext, sent: SentMessage) -> slash.SlashResult:
    session = await context.handle()
    if sent.after:
        forked = await session.fork(at=sent.after)
        context.go_to(await queries.find(context.runtime, forked.id))
    else:
        context.choose(context.next_options(await context.row()))
        await slash.submit(context, "/new")
    said = f"The files are as they were left. `/resume {session.id}` has the whole conversation."
    return slash.SlashResult(said)
