"""What the runs changed, and taking them back: /diff, /undo and /rewind."""

from msgspec.structs import replace

from treadle.app import timeline, undoing
from treadle.app.slash import markdown as md
from treadle.app.slash.desk import Desk, Outcome
from treadle.app.slash.table import one_of
from treadle.app.undoing import Changes, Request
from treadle.core.errors import UsageError
from treadle.core.text import one_line
from treadle.workspace.diff import MAX_DIFF_CHARS
from treadle.workspace.merging import Conflict


async def diff(desk: Desk, arguments: str) -> Outcome:
    last = 1 if arguments and one_of(arguments, ["last"]) else None
    row = await desk.row()
    found = await undoing.diff(desk.runtime, row.id, last)
    patch = desk.place().clean_text(found.patch().decode(errors="replace"))
    cut = f"The diff is cut short. `treadle diff {row.id}` shows it all."
    text = md.joined(
        _files(found) or "No changes.", _not_covered(found), cut * (len(patch) > MAX_DIFF_CHARS)
    )
    return Outcome(text, diff=patch[:MAX_DIFF_CHARS])


async def undo(desk: Desk, arguments: str) -> Outcome:
    return await _take_back(desk, Request(redo=bool(arguments and one_of(arguments, ["redo"]))))


async def rewind(desk: Desk, arguments: str) -> Outcome:
    runs = (await desk.runtime.db.read(timeline.read, await desk.row())).standing
    if not runs:
        return Outcome("There is no run to take back.")
    if not arguments:
        rows = [(run.number, one_line(run.prompt)) for run in runs[-md.MAX_LISTED :]]
        how = "`/rewind RUN` puts the files and the conversation back to before that run."
        return Outcome(md.joined(md.table(["Run", "Prompt"], rows), how))
    numbers = [str(run.number) for run in runs]
    if arguments not in numbers:
        raise UsageError(f"there is no run {arguments[:80]!r} to go back to", "/rewind lists them.")
    return await _take_back(desk, Request(len(runs) - numbers.index(arguments)))


async def _take_back(desk: Desk, request: Request) -> Outcome:
    id = (await desk.row()).id
    try:
        request, done = await undoing.undo(desk.runtime, id, request)
    except Conflict as conflict:
        question = f"{conflict.message}\nLeave those as they are, and do the rest?"
        if not await desk.confirm(question, ""):
            return Outcome("Nothing was changed.")
        request, done = await undoing.undo(desk.runtime, id, replace(request, keep_edits=True))
    runs = (f"run {run.number}: {one_line(run.prompt)}" for run in done.runs)
    commands = () if request.redo else map(one_line, done.commands)
    text = md.joined(
        md.listed("Redone:" if request.redo else "Undone (`/undo redo` brings it back):", runs),
        _files(done),
        md.listed("Kept as you edited them:", sorted(done.edited)),
        _not_covered(done),
        md.listed("Whatever else these did is not reversed:", commands),
    )
    return Outcome(text, draft="" if request.redo else done.runs[0].prompt, action="reload")


def _files(found: Changes) -> str:
    return md.listed("Files:", (f"{change.kind} {path}" for path, change in found.files.items()))


def _not_covered(found: Changes) -> str:
    reasons = sorted(found.not_covered.items())
    return md.listed("Not covered:", (f"{path} ({why})" for path, why in reasons))
