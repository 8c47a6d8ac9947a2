"""`skills`: lists, installs and removes Agent Skills."""

import os

import click

from treadle.cli.common import json_flag, print_json, print_table, warn
from treadle.core.text import visible
from treadle.sessions.validation import working_directory
from treadle.settings import skill_install
from treadle.settings.home import home_path, prepare
from treadle.settings.skills import list_skills


@click.group()
def skills() -> None:
    """List, install and remove Agent Skills."""


@skills.command("list")
@json_flag
def list_(as_json: bool) -> None:
    """List the skills that a run in this directory has."""
    found, problems = list_skills(home_path(os.environ), working_directory("."))
    rows = [
        {"name": skill.name, "path": str(skill.path), "description": skill.description}
        for skill in found.values()
    ]
    for problem in problems:
        warn(problem)
    if as_json:
        return print_json(rows)
    empty = "No skills. `treadle skills add URL` installs one."
    return print_table(["NAME", "FILE", "DESCRIPTION"], [[*row.values()] for row in rows], empty)


@skills.command()
@click.argument("url")
@click.argument("name", required=False)
@click.option("--force", is_flag=True, help="Replace an installed skill of that name.")
def add(url: str, name: str | None, force: bool) -> None:
    """Install a skill into the home from a git URL. NAME chooses among several."""
    skill = skill_install.add(prepare(home_path(os.environ)), url, name, replace=force)
    click.echo(visible(f"Installed {skill.name} in {skill.path.parent}\n  {skill.description}"))


@skills.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a skill from the home."""
    click.echo(visible(f"Removed {skill_install.remove(home_path(os.environ), name)}"))
