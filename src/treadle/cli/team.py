"""`team` runs one task, and `manager`, `tasks` and `project` deal with many."""

import asyncio
import sys
import textwrap
from typing import Any, get_args

import click

from treadle.cli.common import aligned, json_flag, print_json, print_table, tell, with_runtime
from treadle.cli.foreground import Foreground, see_off
from treadle.cli.interactive import tui
from treadle.cli.options import (
    chosen_session,
    json_lines_flag,
    options_from,
    run_flags,
    start_flags,
)
from treadle.cli.piped import StandardInput, stdin_flag
from treadle.cli.progress import spent
from treadle.cli.run import run
from treadle.cli.steer import say_what_follows
from treadle.client.session import Session
from treadle.core.text import dollars, one_line, plain, visible
from treadle.runtime.runtime import Runtime
from treadle.teams import operations
from treadle.teams.manager.operations import (
    MANAGER_OPTIONS,
    MANAGER_SESSION,
    add_project,
    daemon_notice,
    list_projects,
    list_tasks,
    remove_project,
)
from treadle.teams.members import Role
from treadle.teams.operations import PlanStepInfo, TeamInfo
from treadle.teams.task import DEFAULT_WORKERS

REDRAW_SECONDS = 0.5
MARKS = {"pending": "○", "done": "✓", "skipped": "-", "failed": "✗", "stuck": "!", "asking": "?"}
COLOURS = {
    "done": "green",
    "failed": "red",
    "stuck": "red",
    "asking": "yellow",
    "halted": "yellow",
    "awaiting provider": "yellow",
}


def _by_seat(context: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> Any:
    by_seat: dict[str, dict[str, str]] = {}
    for each in given:
        name, equals, value = each.partition("=")
        seat, _, key = name.strip().casefold().replace("-", "_").partition(".")
        if not equals or seat not in get_args(Role):
            raise click.BadParameter("write planner, worker or reviewer, then .KEY=VALUE")
        by_seat.setdefault(seat, {})[key] = value
    return by_seat


@click.group()
def team() -> None:
    """Have a planner, workers and reviewers do one large task."""


@team.command("run")
@click.argument("goal_text", metavar="GOAL")
@click.option(
    "--workers",
    type=click.IntRange(1, operations.MAX_WORKERS),
    metavar="N",
    help=f"Work on this many steps at once (default {DEFAULT_WORKERS}).",
)
@click.option("--approve-plan", is_flag=True, help="Start no step until you accept the plan.")
@click.option(
    "--seat",
    "by_seat",
    multiple=True,
    metavar="ROLE.KEY=VALUE",
    callback=_by_seat,
    help="Override a role's setting, as in worker.max_steps=40. Repeatable.",
)
@stdin_flag
@start_flags
@with_runtime
async def run_team(
    runtime: Runtime,
    goal_text: str,
    workers: int | None,
    approve_plan: bool,
    by_seat: dict[str, dict[str, str]],
    stdin: bool | None,
    session: str | None,
    latest: bool,
    directory: str | None,
    detach: bool,
    as_json: bool,
    **values: Any,
) -> int:
    """Split GOAL into steps, and work on them in parallel. `-` reads it from standard input.

    The result is on the branch treadle/SESSION, and your checkout is left as it is.
    """
    session = await chosen_session(runtime, session, latest, directory)
    goal_text = await StandardInput(stdin, values["encoding"]).prompt(goal_text)
    foreground = Foreground(runtime, as_json)
    driver = await operations.start(
        runtime,
        goal_text,
        session,
        directory,
        options_from(values),
        foreground.caller,
        workers=workers,
        approve_plan=approve_plan,
        by_seat=by_seat,
    )
    if detach and not driver.session.row.fleet:
        from treadle.daemon import client

        id = await client.hand_over(runtime, driver.session.id)
        return await see_off(runtime, id, as_json)
    return await foreground.watch_new(driver)


@team.command()
@click.argument("session")
@json_flag
@with_runtime
async def show(runtime: Runtime, session: str, as_json: bool) -> None:
    """Draw a task's steps, with the state and cost of each. At a terminal, live while it runs."""
    graph = await Session(runtime, session).team()
    if as_json:
        return print_json(graph)
    if sys.stdout.isatty() and _runs(graph):
        from rich.live import Live
        from rich.text import Text

        with Live(auto_refresh=False, transient=True) as live:
            while _runs(graph):
                live.update(Text.from_ansi(drawn(graph), no_wrap=True), refresh=True)
                await asyncio.sleep(REDRAW_SECONDS)
                graph = await Session(runtime, graph.id).team()
    return click.echo(drawn(graph))


@team.command()
@click.argument("session")
@with_runtime
async def pause(runtime: Runtime, session: str) -> None:
    """Park a task with all its seats, losing no work. `treadle resume` goes on."""
    await Session(runtime, session).pause()
    tell(f"paused · go on with: treadle resume {session}")


@team.command()
@click.argument("session")
@json_flag
@with_runtime
async def room(runtime: Runtime, session: str, as_json: bool) -> None:
    """Show what a task's seats, and you, have posted."""
    posts = await operations.list_posts(runtime, session)
    if as_json:
        return print_json(posts)
    for post in posts:
        click.secho(f"{post.sender} → {post.recipient or 'everyone'}", bold=True)
        click.echo("  " + visible(post.text).replace("\n", "\n  "))
    return None if posts else tell("Nobody has posted.")


@team.command()
@click.argument("session")
@click.argument("text")
@click.option("--to", metavar="SEAT", help="Only to this seat, such as planner or worker.STEP.")
@click.option("--key", metavar="KEY", help="Posts with one key land once.")
@stdin_flag
@with_runtime
async def post(
    runtime: Runtime, session: str, text: str, to: str | None, key: str | None, stdin: bool | None
) -> None:
    """Post to a task's room. The seats at work hear it, and so do the workers that begin later."""
    text = await StandardInput(stdin).prompt(text)
    made = await Session(runtime, session).post(text, to=to, key=key)
    tell(f"posted to {made.recipient or 'everyone'}")


@team.command()
@click.argument("session")
@click.argument("id", metavar="STEP")
@json_flag
@with_runtime
async def step(runtime: Runtime, session: str, id: str, as_json: bool) -> None:
    """Show each attempt at a step, with its check's output and its review."""
    found = await Session(runtime, session).step(id)
    if as_json:
        return print_json(found)
    click.secho(f"{found.id} · {found.shown_state} · {one_line(found.task)}", bold=True)
    for number, verdicts in enumerate(found.verdicts, 1):
        click.secho(f"attempt {number}", bold=True)
        for each in verdicts:
            about = filter(None, [f"{each.stage}: {each.outcome}", each.command, each.ending])
            click.echo(f"  {one_line(' · '.join(about), 300)}")
            if each.text.strip():
                click.echo(textwrap.indent(plain(each.text).rstrip(), "    "))
    return None


feedback_flag = click.option(
    "-m", "--message", "feedback", default="", metavar="TEXT", help="Advice, or your reason."
)


@team.command()
@click.argument("session")
@click.argument("id", metavar="STEP")
@feedback_flag
@with_runtime
async def retry(runtime: Runtime, session: str, id: str, feedback: str) -> None:
    """Give a stuck, failed or skipped step three more attempts. Its worker keeps its files."""
    await Session(runtime, session).retry_step(id, feedback)
    await say_what_follows(runtime, session, "stored")


@team.command()
@click.argument("session")
@click.argument("id", metavar="STEP")
@feedback_flag
@with_runtime
async def skip(runtime: Runtime, session: str, id: str, feedback: str) -> None:
    """Leave out a step that is stuck, has failed or has not begun. The steps after it run."""
    await Session(runtime, session).skip_step(id, feedback)
    await say_what_follows(runtime, session, "stored")


def _runs(graph: TeamInfo) -> bool:
    return graph.status in ("running", "queued")


def drawn(graph: TeamInfo) -> str:
    """Draws a task, with each plan step indented further than those that it comes after."""
    lines = [click.style(f"{graph.id} · {graph.shown_status} · {one_line(graph.title)}", bold=True)]
    lines += [click.style(plain(graph.obstacle), "yellow")] if graph.obstacle else []
    depth: dict[str, int] = {}
    rows = []
    for step in graph.steps:
        id, state = step.id, step.shown_state
        depth[id] = max((depth.get(each, 0) + 1 for each in step.after), default=0)
        name = f"{'  ' * depth[id]}{MARKS.get(state, '●')} {id}"
        name += f" ← {one_line(', '.join(step.after), 40)}" if step.after else ""
        tries = f" ({step.attempts} attempts)" if step.attempts > 1 else ""
        rows.append((name, state + tries, _cost(step), one_line(step.task, 50)))
    for line, step in zip(aligned(rows), graph.steps, strict=True):
        lines.append(click.style(line, COLOURS.get(step.shown_state)))
    lines += [] if rows else ["There is no plan yet."]
    lines += [f"? {each.id}  {one_line(each.text)}" for each in graph.questions]
    lines += ["", plain(graph.text).strip(), ""] if graph.text else []
    lines += [f"go on with: treadle resume {graph.id}"] if graph.resumable else []
    return "\n".join([*lines, click.style(f"{graph.branch} · {spent(graph.usage)}", dim=True)])


def _cost(step: PlanStepInfo) -> str:
    if step.cost_usd is not None:
        return dollars(step.cost_usd)
    return f"{step.tokens:,} tokens" if step.tokens else ""


@click.command()
@click.argument("message", required=False)
@stdin_flag
@run_flags
@json_lines_flag
@click.pass_context
def manager(
    context: click.Context, /, message: str | None, stdin: bool | None, as_json: bool, **values: Any
) -> None:
    """Talk to the manager, which creates and steers teams' tasks in your registered projects.

    With no MESSAGE, it opens the terminal UI. The tasks run in the daemon: see `treadle serve`.
    """
    values |= {"session": MANAGER_SESSION, **MANAGER_OPTIONS}
    values |= {"latest": False, "directory": None}
    if message is None:
        context.invoke(tui, **values)
    else:
        context.invoke(run, prompt=message, stdin=stdin, as_json=as_json, input=(), **values)


@click.command()
@json_flag
@with_runtime
async def tasks(runtime: Runtime, as_json: bool) -> None:
    """List the tasks that the manager created, in the order of the queue."""
    found = await list_tasks(runtime)
    if as_json:
        return print_json(found)
    rows = [[each.id, each.project, each.shown_status, each.title] for each in found]
    print_table(["TASK", "PROJECT", "STATUS", "GOAL"], rows, "There are no tasks.")
    held_up = any(each.status in ("queued", "interrupted") for each in found)
    if held_up and (notice := daemon_notice(runtime.home)):
        tell(notice)
    return None


@click.group()
def project() -> None:
    """Register the repositories in which the manager may create tasks."""


@project.command()
@click.argument("directory", metavar="[DIR]", default=".")
@click.option("--name", metavar="NAME", help="By default, the directory's.")
@with_runtime
async def add(runtime: Runtime, directory: str, name: str | None) -> None:
    """Register DIR, or this directory. That does not trust its config."""
    click.echo(await add_project(runtime, directory, name))


@project.command("list")
@json_flag
@with_runtime
async def list_(runtime: Runtime, as_json: bool) -> None:
    """List the registered projects."""
    found = (await list_projects(runtime)).items()
    if as_json:
        return print_json([{"name": name, "path": path} for name, path in found])
    return print_table(["PROJECT", "DIRECTORY"], list(found), "There are no projects.")


@project.command()
@click.argument("name")
@with_runtime
async def remove(runtime: Runtime, name: str) -> None:
    """Forget a project. Its files and its tasks stay."""
    await remove_project(runtime, name)
