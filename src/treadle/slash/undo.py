"""What the runs changed, and taking them back: /diff, /undo and /rewind."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.goals.survey import printable
from treadle.slash.context import Desk, Outcome
from treadle.slash.table import one_of
from treadle.transcript import markdown as md
from treadle.undo import operations, timeline
from treadle.undo.operations import Request
from treadle.undo.plan import Changes, Doubtful
from treadle.undo.timeline import Run
from treadle.workspace.diff import MAX_DIFF_CHARS
from treadle.workspace.worktrees.merging import Conflict

LEAVE = "Leave those as they are, and do the rest?"


async def diff(desk: Desk, arguments: str) -> Outcome:
    last = 1 if arguments and one_of(arguments, ["last"]) else None
    row = await desk.row()
    found = await operations.diff(desk.runtime, row.id, last)
    patch = desk.place().clean_text(found.patch().decode(errors="replace"))
    cut = f"The diff is cut short. `treadle diff {row.id}` shows it all."
    text = md.joined(
        _files(found) or "No changes.",
        md.listed("Perhaps not the run's:", _with_reasons(found.doubtful)),
        _not_covered(found),
        cut * (len(patch) > MAX_DIFF_CHARS),
    )
    return Outcome(text, diff=patch[:MAX_DIFF_CHARS])


async def undo(desk: Desk, arguments: str) -> Outcome:
    return await _take_back(desk, Request(redo=bool(arguments and one_of(arguments, ["redo"]))))


async def rewind(desk: Desk, arguments: str) -> Outcome:
    runs = (await desk.runtime.db.read(timeline.read, await desk.row())).standing
    if not runs:
        return Outcome("There is no run to take back.")
    if not arguments:
        return Outcome(_choices(runs))
    if step := re.fullmatch(r"(?i)to\s+([0-9]{1,12})", arguments):
        return await _take_back(desk, Request(to=int(step[1])))
    numbers = [str(run.number) for run in runs]
    if arguments not in numbers:
        raise UsageError(f"there is no run {arguments[:80]!r} to go back to", "/rewind lists them.")
    return await _take_back(desk, Request(len(runs) - numbers.index(arguments)))


def _choices(runs: Sequence[Run]) -> str:
    prompts = [(run.number, one_line(run.prompt)) for run in runs[-md.MAX_LISTED :]]
    calls = [effect for run in runs for effect in run.effects if effect.call]
    steps = [(each.seq, one_line(str(each.action))) for each in calls[-md.MAX_LISTED :]]
    return md.joined(
        md.table(["Run", "Prompt"], prompts),
        "`/rewind RUN` puts the files and the conversation back to before that run.",
        md.table(["Event", "Call"], steps) if steps else "",
        "`/rewind to EVENT` puts them back to before that call." if steps else "",
    )


async def _asking(desk: Desk, id: str, request: Request) -> tuple[Request, Changes] | None:
    """None if the user says no."""
    while True:
        try:
            return await operations.undo(desk.runtime, id, request)
        except Doubtful as error:
            shown = "\n".join(map(printable, _with_reasons(error.doubts)))
            # Yes is what Enter says, so the choice that loses nothing comes first.
            if await desk.confirm(f"{error.message}:\n{shown}\n{LEAVE}", ""):
                request = replace(request, keep_edits=True)
            elif await desk.confirm("Take them back too?", ""):
                request = replace(request, yes=True)
            else:
                return None
        except Conflict as conflict:
            if not await desk.confirm(f"{conflict.message}\n{LEAVE}", ""):
                return None
            request = replace(request, keep_edits=True)


async def _take_back(desk: Desk, request: Request) -> Outcome:
    id = (await desk.row()).id
    if not (answer := await _asking(desk, id, request)):
        return Outcome("Nothing was changed.")
    request, done = answer
    runs = (one_line(run.title) for run in done.runs)
    how = f"`treadle undo {id} --recover FOLDER` writes out what was removed or overwritten."
    commands = () if request.redo else map(one_line, done.commands)
    text = md.joined(
        md.listed("Redone:" if request.redo else "Undone (`/undo redo` brings it back):", runs),
        _files(done),
        md.listed("Kept as you edited them:", sorted(done.edited)),
        _not_covered(done),
        md.listed("Whatever else these did is not reversed:", commands),
        how * any(change.before for change in done.files.values()),
    )
    draft = "" if request.redo or done.runs[0].partial else done.runs[0].prompt
    return Outcome(text, draft=draft, action="reload")


def _files(found: Changes) -> str:
    return md.joined(
        md.listed("Files:", (f"{change.kind} {path}" for path, change in found.files.items())),
        md.listed("Git:", (f"{change.kind} {name}" for name, change in found.git.items())),
    )


def _not_covered(found: Changes) -> str:
    return md.listed("Not covered:", _with_reasons(found.not_covered))


def _with_reasons(reasons: Mapping[str, str]) -> list[str]:
    return [f"{path} ({why})" for path, why in sorted(reasons.items())]
