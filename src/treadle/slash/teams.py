"""/team: starts a team's task, or shows its plan and room."""

from treadle.client.session import Session
from treadle.slash.context import Desk, SlashResult
from treadle.teams import operations
from treadle.transcript import markdown as md


async def team(desk: Desk, arguments: str) -> SlashResult:
    if not arguments:
        return await _plan_and_room(desk)
    options = desk.next_options(await desk.stored())
    driver = await operations.start(desk.runtime, arguments, None, desk.cwd, options, desk.supplies)
    desk.go_to(driver.session.row)
    return SlashResult(f"The task is {md.code(driver.session.id)}.", action="reload")


async def _plan_and_room(desk: Desk) -> SlashResult:
    task = (await desk.row()).root
    steps = (await Session(desk.runtime, task).team()).steps
    rows = [[each.id, each.state, ", ".join(each.after)] for each in steps]
    posts = "\n".join(
        f"{post.sender} → {post.recipient or 'everyone'}: {post.text}"
        for post in await operations.list_posts(desk.runtime, task)
    )
    plan = md.table(["Step", "State", "After"], rows) if rows else "There is no plan yet."
    return SlashResult(md.joined(plan, posts and md.block(posts)))
