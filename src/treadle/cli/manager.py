"""`manager`, `tasks` and `project`."""

from typing import Any

import click

from treadle.cli import interactive, run
from treadle.cli.common import json_flag, print_json, print_table, with_runtime
from treadle.cli.options import json_lines_flag, run_flags
from treadle.runtime.runtime import Runtime
from treadle.teams.manager.operations import (
    MANAGER_OPTIONS,
    MANAGER_SESSION,
    add_project,
    daemon_notice,
    list_projects,
    list_tasks,
    remove_project,
)


@click.command()
@click.argument("message", required=False)
@run_flags
@json_lines_flag
@click.pass_context
def manager(context: click.Context, /, message: str | None, as_json: bool, **values: Any) -> None:
    """Talk to the manager, which creates and steers teams' tasks in your registered projects.

    With no MESSAGE, it opens the terminal UI. The tasks run in the daemon: see `treadle serve`.
    """
    values |= {"session": MANAGER_SESSION, **MANAGER_OPTIONS}
    values |= {"latest": False, "directory": None}
    if message is None:
        context.invoke(interactive.tui, **values)
    else:
        context.invoke(run.run, prompt=message, as_json=as_json, input=(), **values)


@click.command()
@json_flag
@with_runtime
async def tasks(runtime: Runtime, as_json: bool) -> None:
    """List the tasks that the manager created, in the order of the queue."""
    found = await list_tasks(runtime)
    if as_json:
        return print_json(found)
    rows = [[each.id, each.project, each.status, each.title] for each in found]
    print_table(["TASK", "PROJECT", "STATUS", "GOAL"], rows, "There are no tasks.")
    held_up = any(each.status in ("queued", "interrupted") for each in found)
    if held_up and (notice := daemon_notice(runtime.home)):
        click.echo(notice, err=True)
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
