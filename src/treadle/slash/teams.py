"""/team."""

from treadle.client.session import Session
from treadle.slash.context import Desk, Outcome
from treadle.teams import operations
from treadle.transcript import markdown as md


async def team(desk: Desk, arguments: str) -> Outcome:
    if not arguments:
        return await _standing(desk)
    options = desk.next_options(await desk.stored())
    driver = await operations.start(desk.runtime, arguments, None, desk.cwd, options, desk.supplies)
    desk.go_to(driver.session.row)
    return Outcome(f"The task is {md.code(driver.session.id)}.", action="reload")


async def _standing(desk: Desk) -> Outcome:
    task = (await desk.row()).root
    steps = (await Session(desk.runtime, task).team()).steps
    rows = [[each.id, each.state, ", ".join(each.after)] for each in steps]
    posts = "\n".join(
        f"{post.sender} → {post.recipient or 'everyone'}: {post.text}"
        for post in await operations.list_posts(desk.runtime, task)
    )
    plan = md.table(["Step", "State", "After"], rows) if rows else "There is no plan yet."
    return Outcome(md.joined(plan, posts and md.block(posts)))
