"""/team: starts a team's task, or shows its plan and room."""

from treadle.client.session import Session
from treadle.slash.context import CommandContext, SlashResult
from treadle.teams import operations
from treadle.transcript import markdown as md


async def team(context: CommandContext, arguments: str) -> SlashResult:
    if not arguments:
        return await _plan_and_room(context)
    options = context.next_options(await context.stored())
    driver = await operations.start(
        context.runtime, arguments, None, context.cwd, options, context.caller
    )
    context.go_to(driver.session.row)
    return SlashResult(f"The task is {md.code(driver.session.id)}.", action="reload")


async def _plan_and_room(context: CommandContext) -> SlashResult:
    task = (await context.row()).root
    steps = (await Session(context.runtime, task).team()).steps
    rows = [[each.id, each.state, ", ".join(each.after)] for each in steps]
    posts = "\n".join(
        f"{post.sender} → {post.recipient or 'everyone'}: {post.text}"
        for post in await operations.list_posts(context.runtime, task)
    )
    plan = md.table(["Step", "State", "After"], rows) if rows else "There is no plan yet."
    return SlashResult(md.joined(plan, posts and md.block(posts)))
