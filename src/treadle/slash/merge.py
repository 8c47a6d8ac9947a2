"""/merge: proves the session's work, and brings it into the checkout."""

import re

from treadle.core.text import one_line
from treadle.slash.context import CommandContext, SlashResult
from treadle.transcript import markdown as md
from treadle.work.merging import merge as merging
from treadle.work.merging.hand_back import hand_back
from treadle.work.merging.refusals import CAN_BE_HANDED_BACK
from treadle.work.merging.request import Audience, MergeRequest

# In lower case only, so that "Force a reload on login" is a message and forces nothing.
_OPTION = re.compile(r"(?:--)?(squash|force)(?:\s+|$)")


def parse(arguments: str) -> MergeRequest:
    words = set()
    while found := _OPTION.match(arguments):
        words.add(found[1])
        arguments = arguments[found.end() :]
    message = re.sub(r"""(?s)\A(?:-m\s+)?(["']?)(.*)\1\Z""", r"\2", arguments.strip())
    return MergeRequest("squash" in words, message or None, "force" in words)


async def merge(context: CommandContext, arguments: str) -> SlashResult:
    runtime, row, request = context.runtime, await context.row(), parse(arguments)
    try:
        done = await merging.merge(runtime, row.id, request, Audience(context.caller.attended))
    except CAN_BE_HANDED_BACK as error:
        # The user may go to another session before they answer.
        question = f"Not merged: {error.message}\nHand it back to the session {row.id}?"
        if row.parent or not await context.confirm(question, ""):
            raise
        context.go_to((await hand_back(runtime, row.id, context.caller)).session.row)
        return SlashResult("Handed back. Once it is mended, `/merge` again.")
    said = str(done)[0].upper() + str(done)[1:] if done.files else str(done)
    return SlashResult(
        md.joined(
            md.listed(f"{said}:", map(one_line, done.files)) or md.paragraphs(f"{said}."),
            md.paragraphs(done.text),
            md.listed("Still only in the worktree:", map(one_line, done.left)),
        )
    )
