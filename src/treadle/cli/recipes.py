"""`recipe`: lists and installs recipes, and makes loops of them."""

import os
from pathlib import Path
from typing import Any, get_args

import click

from treadle.cli.common import choice, json_flag, print_json, print_table, tell, warn, with_runtime
from treadle.cli.loops import confirm
from treadle.cli.options import options_from, run_flags
from treadle.cli.questions import at_terminal
from treadle.core.errors import UsageError
from treadle.core.text import visible
from treadle.loops.recipes import catalog, operations
from treadle.loops.recipes.plan import Level
from treadle.runtime.runtime import Runtime
from treadle.settings.documents import file_named
from treadle.settings.home import home_path, prepare
from treadle.settings.validation import read_text

# These flags are named after fields of `RecipeRequest`.
FIELDS = ("recipe", "cwd", "name", "level", "every", "cron", "zone", "daily_cost", "replace")


@click.group()
def recipe() -> None:
    """Ready-made loops, such as one that mends red CI."""


@recipe.command("list")
@json_flag
def list_(as_json: bool) -> None:
    """List the shipped and the installed recipes."""
    found, problems = catalog.list_recipes(home_path(os.environ))
    for problem in problems:
        warn(problem)
    if as_json:
        return print_json([*found.values()])
    rows = [
        (name, each.terms.level, "shipped" if each.shipped else "home", each.terms.description)
        for name, each in found.items()
    ]
    return print_table(("NAME", "LEVEL", "FROM", "DESCRIPTION"), rows, "There are no recipes.")


@recipe.command()
@click.argument("name")
@json_flag
def show(name: str, as_json: bool) -> None:
    """Show a recipe's file and its playbook."""
    found = catalog.recipe_named(home_path(os.environ), name)
    if as_json:
        return print_json(found)
    path = _file_in(Path(found.folder))
    return click.echo(visible(f"# {path}\n{read_text(path)}\n{found.playbook}"))


def _file_in(folder: Path) -> Path:
    return file_named(folder, catalog.FILE_NAME) or folder / catalog.FILE_NAME


@recipe.command()
@click.argument("recipe")
@click.option("--name", metavar="NAME", help="Name the loop this (default: after the recipe).")
@click.option(
    "--level", type=choice(get_args(Level)), help="What the runs may do (default: the recipe's)."
)
@click.option("--set", "pairs", multiple=True, metavar="KEY=VALUE", help="Change a setting.")
@click.option("--every", metavar="DURATION", help="Fire at this interval instead.")
@click.option("--cron", metavar="EXPR", help="Fire at these times instead.")
@click.option("--tz", "zone", metavar="ZONE", help="For cron (default: this machine's).")
@click.option("--daily-cost", type=float, metavar="USD", help="Park before a day costs more.")
@click.option("-C", "cwd", default=".", metavar="DIR", help="Work in this repository.")
@click.option("--force", "replace", is_flag=True, help="Redefine the loop of that name.")
@click.option("-y", "--yes", is_flag=True, help="Add it without asking.")
@run_flags
@json_flag
@with_runtime
async def add(runtime: Runtime, pairs: list[str], yes: bool, as_json: bool, **values: Any) -> int:
    """Preview RECIPE for this repository, and add it as a loop if you agree."""
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise UsageError(f"--set {bare[0]} has no value", "Write it as KEY=VALUE.")
    settings = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    own = {field: values.pop(field) for field in FIELDS}
    request = operations.RecipeRequest(**own, settings=settings, options=dict(options_from(values)))
    shown = await operations.preview(runtime, request)
    tell(shown.text)
    if not (yes or at_terminal()):
        raise UsageError("nothing was added", "If you agree to the above, give --yes.")
    if not (yes or click.confirm("Add this loop?", err=True)):
        return 1
    await confirm(runtime, await operations.add(runtime, request, shown.digest), as_json)
    return 0


@recipe.command()
@click.argument("name")
@click.argument("file", required=False)
def edit(name: str, file: str | None) -> None:
    """Open recipe.toml, or FILE, in your editor. A shipped recipe is first copied to the home."""
    home = prepare(home_path(os.environ))
    folder = catalog.editable(home, name)
    click.echo(visible(str(folder)))
    if at_terminal():
        click.edit(filename=str(folder / file if file else _file_in(folder)))
    edited = catalog.recipe_named(home, name)
    tell(f"`treadle recipe add {edited.name} --force` gives a loop your changes.")


@recipe.command()
@click.argument("source")
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Replace an installed recipe of that name.")
def install(source: str, name: str | None, force: bool) -> None:
    """Copy a recipe into the home from a folder or a git URL. NAME chooses among several."""
    found = catalog.install(prepare(home_path(os.environ)), source, name, replace=force)
    click.echo(visible(f"Installed {found.name} in {found.folder}\n  {found.terms.description}"))


@recipe.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a recipe from the home. Loops that were made from it stay."""
    click.echo(visible(f"Removed {catalog.remove(home_path(os.environ), name)}"))
