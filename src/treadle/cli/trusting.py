"""`trust`: lets a project's own config, hooks, servers and plug-ins take effect."""

import click

from treadle.cli.asking import at_terminal
from treadle.cli.common import json_flag, print_json, with_runtime
from treadle.core.text import visible
from treadle.onboarding.trust import Review
from treadle.runtime.runtime import Runtime
from treadle.sessions.validation import working_directory
from treadle.settings import trust as trusted
from treadle.settings.project import project_root


@click.command()
@click.argument("directory", metavar="[DIR]", default=".")
@click.option("--show", is_flag=True, help="Only show what trust would enable.")
@click.option("--revoke", is_flag=True, help="Stop trusting the project and its worktrees.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask at the terminal.")
@json_flag
@with_runtime
async def trust(
    runtime: Runtime, directory: str, show: bool, revoke: bool, yes: bool, as_json: bool
) -> int:
    """Let a project's config, hooks, MCP servers and plug-ins take effect, until they change."""
    if show and revoke:
        raise click.UsageError("Give either --show or --revoke.")
    home, root = runtime.home, project_root(working_directory(directory))
    if revoke:
        trusted.revoke(home, root)
        said = {"project": str(root), "trusted": False}
        print_json(said) if as_json else _echo(f"{root} is not trusted.")
        return 0
    review = Review(home, root)
    if not as_json:
        for line in review.lines():
            click.echo(line)
    declined = False
    if review.files and not show and not trusted.is_trusted(home, root):
        asking = at_terminal() and not yes and not as_json
        declined = asking and not click.confirm("Trust all this? It can run commands as you")
        if not declined:
            trusted.grant(home, root, review.files)
    now = trusted.is_trusted(home, root)
    if as_json:
        print_json({"project": str(root), "trusted": now, **review.as_dict()})
    elif review.files:
        _echo(f"{root} is trusted until these files change." if now else f"{root} is not trusted.")
    else:
        _echo(f"{root} has nothing that needs trust.")
    return int(declined)


def _echo(line: str) -> None:
    click.echo(visible(line).replace("\n", "\\n"))
