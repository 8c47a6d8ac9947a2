"""Finding one's way: /help, /new, /resume and /quit."""

from treadle.client import queries
from treadle.core.errors import UsageError
from treadle.slash.context import Desk, SlashResult
from treadle.slash.table import COMMANDS
from treadle.transcript import markdown as md


async def help(desk: Desk, arguments: str) -> SlashResult:
    lines = "\n".join(f"- `{each.usage}`: {each.summary}" for each in COMMANDS.values())
    others = (
        "`!command` runs a shell command and shows it to the model. `@path` attaches a file. "
        "`/NAME` also starts a skill or a template."
    )
    return SlashResult(md.joined(lines, others))


async def new(desk: Desk, arguments: str) -> SlashResult:
    desk.session, desk.preface = None, []
    return SlashResult()


async def resume(desk: Desk, arguments: str) -> SlashResult:
    if not arguments:
        return SlashResult(action="pick")
    desk.go_to(await queries.find(desk.runtime, arguments))
    return SlashResult()


async def quit(desk: Desk, arguments: str) -> SlashResult:
    if arguments.strip().lower() not in ("", "detach"):
        raise UsageError("/quit takes `detach` or nothing")
    desk.detach = bool(arguments.strip())
    return SlashResult(action="quit")
