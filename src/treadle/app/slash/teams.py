"""/team."""

from treadle.app import teams
from treadle.app.slash import markdown as md
from treadle.app.slash.desk import Desk, Outcome


async def team(desk: Desk, arguments: str) -> Outcome:
    if not arguments:
        return await _standing(desk)
    options = desk.next_options(await desk.stored())
    driver = await teams.start(desk.runtime, arguments, None, desk.cwd, options, desk.supplies)
    desk.go_to(driver.session.row)
    return Outcome(f"The task is {md.code(driver.session.id)}.", action="reload")


async def _standing(desk: Desk) -> Outcome:
    task = (await desk.row()).root
    steps = (await teams.graph(desk.runtime, task))["steps"]
    rows = [[each["id"], each["state"], ", ".join(each["after"])] for each in steps]
    posts = "\n".join(
        f"{post['sender']} → {post['recipient'] or 'everyone'}: {post['text']}"
        for post in await teams.room(desk.runtime, task)
    )
    plan = md.table(["Step", "State", "After"], rows) if rows else "There is no plan yet."
    return Outcome(md.joined(plan, posts and md.block(posts)))
