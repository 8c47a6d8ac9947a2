"""/review: starts a review, and goes to its session."""

from typing import Any

from treadle.client.session import Session
from treadle.core.errors import UsageError
from treadle.review import operations
from treadle.review.operations import Review, Target
from treadle.slash.context import CommandContext, SlashResult
from treadle.slash.table import COMMANDS
from treadle.transcript import markdown as md


async def review(context: CommandContext, arguments: str) -> SlashResult:
    runtime, row = context.runtime, await context.stored()
    target = _target(arguments)
    if not arguments and row and (await Session(runtime, row.id).work()).branch:
        target = Target(row.id)
    if earlier := await operations.earlier_review(runtime, target):
        raise UsageError(f"session {earlier} is a review", f"/resume {earlier} goes to it.")
    chosen = context.next_options(row).items()
    options: Any = {name: value for name, value in chosen if name not in operations.REFUSED}
    asked_in = row.id if row and not row.parent else None
    started = await operations.start(
        runtime, target, None, context.cwd, options, context.caller, asked_in
    )
    if isinstance(started, Review):
        return SlashResult(md.paragraphs(started.text))
    if context.stays:
        await started.left()
        ended = await operations.describe_review(runtime, started.session.id)
        said = f"Review {md.code(ended.session)}: {ended.status}."
        return SlashResult(md.joined(said, md.paragraphs(ended.text)))
    context.go_to(started.session.row)
    said = f"The review is {md.code(started.session.id)}."
    if asked_in:
        said += f" {md.code(f'/resume {asked_in}')} goes back, where the model gets the findings."
    return SlashResult(said, action="reload")


def _target(arguments: str) -> Target:
    match arguments.replace("=", " ", arguments.startswith("--")).split():
        case []:
            return Target()
        case ["--base", ref]:
            return Target(base=ref)
        case ["--commit", name]:
            return Target(commit=name)
        case [session] if not session.startswith("-"):
            return Target(session)
    raise UsageError(f"write it as {COMMANDS['review'].usage}", "REVIEW.md says what to look for.")
