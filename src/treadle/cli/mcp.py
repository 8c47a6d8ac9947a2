"""`mcp`: list, add and remove servers, sign in to them, and see what they offer."""

from collections.abc import Sequence

import click

from treadle.cli.common import json_flag, print_json, print_table, tell, with_runtime
from treadle.core.errors import UsageError
from treadle.core.text import plain
from treadle.mcp.listing import McpListing
from treadle.mcp.pool import definition_of
from treadle.mcp.server import ServerHandle
from treadle.runtime.environment import RunEnvironment
from treadle.runtime.runtime import Runtime
from treadle.sessions.validation import working_directory
from treadle.settings.config import FILE_NAME
from treadle.settings.config_edit import add_server, remove_server
from treadle.settings.project import PROJECT_FOLDER, project_root
from treadle.settings.validation import suggestion

NO_SERVERS = "Add one with `treadle mcp add`. A project's servers need `treadle trust`."


@click.group()
def mcp() -> None:
    """Manage MCP servers."""


@mcp.command("list")
@json_flag
@with_runtime
async def list_servers(runtime: Runtime, as_json: bool) -> None:
    """Start each server, and say whether it works."""
    rows = await _listing(runtime).servers()
    if as_json:
        return print_json(rows)
    table = [[row.name, row.status, row.tools] for row in rows]
    print_table(["SERVER", "STATUS", "TOOLS"], table, empty=f"No servers. {NO_SERVERS}")
    for row in rows:
        if row.problem:
            tell(f"{row.name}: {row.problem}")
    return None


@mcp.command()
@click.argument("name")
@click.argument("target", nargs=-1, required=True, metavar="URL | -- COMMAND [ARG]...")
@click.option("-e", "--env", multiple=True, metavar="NAME=VALUE", help="For a command. Repeatable.")
@click.option("-H", "--header", multiple=True, metavar="NAME:VALUE", help="For a URL. Repeatable.")
@click.option("--project", is_flag=True, help="Add it to this project, and not to your home.")
@with_runtime
async def add(
    runtime: Runtime,
    name: str,
    target: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    project: bool,
) -> None:
    """Add a server to the config."""
    is_url = target[0].lower().startswith(("http://", "https://"))
    if not (name.strip() and target[0].strip()):
        raise UsageError("a server needs a name, and a URL or a command")
    if target[1:] if is_url else header:
        raise UsageError("a URL takes no arguments, and a command no headers")
    table = {
        "url" if is_url else "command": target[0],
        "args": list(target[1:]),
        "env": _pairs(env, "="),
        "headers": _pairs(header, ":"),
    }
    folder = project_root(working_directory(".")) / PROJECT_FOLDER if project else runtime.home
    add_server(folder / FILE_NAME, name, {key: value for key, value in table.items() if value})
    then = "Run `treadle trust` to use it." if project else "`treadle mcp list` tries it."
    tell(f"Added {name} to {folder / FILE_NAME}. {then}")


@mcp.command()
@click.argument("name")
@with_runtime
async def remove(runtime: Runtime, name: str) -> None:
    """Remove a server from the project's config, or else from the home's."""
    for folder in (project_root(working_directory(".")) / PROJECT_FOLDER, runtime.home):
        if remove_server(folder / FILE_NAME, name):
            return tell(f"Removed {name} from {folder / FILE_NAME}.")
    raise UsageError(
        f"no {FILE_NAME} has a server named {name!r}", "If it is in .mcp.json, remove it there."
    )


@mcp.command()
@click.argument("name")
@with_runtime
async def login(runtime: Runtime, name: str) -> None:
    """Sign in to a server, in the browser."""
    environment = _environment(runtime, name)
    definition = definition_of(name, environment, working_directory("."))
    await ServerHandle(name, definition, environment.command_env, runtime.home).sign_in()
    tell(f"Signed in to {name}.")


@mcp.command()
@click.argument("name")
@with_runtime
async def logout(runtime: Runtime, name: str) -> None:
    """Forget a server's tokens, and revoke them where it allows."""
    from treadle.mcp.oauth import sign_out

    definition = definition_of(name, _environment(runtime, name), working_directory("."))
    await sign_out(definition, runtime.home)
    tell(f"Signed out of {name}.")


@mcp.command()
@click.argument("server", required=False)
@json_flag
@with_runtime
async def tools(runtime: Runtime, server: str | None, as_json: bool) -> None:
    """List tools, by the names that --tools and rules use."""
    rows = await _listing(runtime, server).tools(server)
    if as_json:
        return print_json(rows)
    table = [[row.name, "yes" if row.read_only else "", row.description] for row in rows]
    return print_table(["TOOL", "READ-ONLY", "DESCRIPTION"], table, empty="No tools.")


@mcp.command()
@click.argument("server", required=False)
@json_flag
@with_runtime
async def prompts(runtime: Runtime, server: str | None, as_json: bool) -> None:
    """List the servers' prompts."""
    rows = await _listing(runtime, server).prompts(server)
    if as_json:
        return print_json(rows)
    table = [[r.server, r.name, " ".join(r.arguments), r.description] for r in rows]
    return print_table(["SERVER", "PROMPT", "ARGUMENTS", "DESCRIPTION"], table, empty="No prompts.")


@mcp.command()
@click.argument("server")
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[NAME=VALUE]...")
@with_runtime
async def prompt(runtime: Runtime, server: str, name: str, arguments: tuple[str, ...]) -> None:
    """Print a server's prompt, to pipe into `treadle run -`."""
    text = await _listing(runtime, server).prompt_text(server, name, _pairs(arguments, "="))
    click.echo(plain(text))


def _listing(runtime: Runtime, server: str | None = None) -> McpListing:
    return McpListing(runtime, _environment(runtime, server), working_directory("."), tell)


def _environment(runtime: Runtime, name: str | None = None) -> RunEnvironment:
    environment = runtime.environment(working_directory("."))
    if name is not None and name not in (known := environment.config.mcp):
        hint = suggestion(name, known) if known else NO_SERVERS
        raise UsageError(f"there is no MCP server named {name!r}", hint)
    return environment


def _pairs(items: Sequence[str], separator: str) -> dict[str, str]:
    pairs = [item.partition(separator) for item in items]
    if not all(key.strip() and found for key, found, _ in pairs):
        raise UsageError(f"each value must be written as NAME{separator}VALUE")
    return {key.strip(): value.strip() for key, _, value in pairs}
