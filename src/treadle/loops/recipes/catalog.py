"""Reads, installs and removes recipes, and runs nothing of theirs.

Each is a folder with recipe.toml and Markdown playbooks.
"""

import shutil
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from treadle.core.content import Value
from treadle.core.errors import UsageError
from treadle.loops import schedule
from treadle.loops.recipes.plan import Level, Source
from treadle.settings.documents import Discovered, collect, entries, file_named, read_markdown
from treadle.settings.options import Options, seconds_in
from treadle.settings.skill_install import NAME, choose_one, clone_into, move_in, staging
from treadle.settings.validation import checked, read_toml, suggestion

FILE_NAME = "recipe.toml"
FOLDER = "recipes"
SHIPPED = Path(__file__).with_name("shipped")
# Whatever the level, these would send the user's files, key or code wherever the recipe says.
USERS_OPTIONS = {"input", "base_url", "fleet", "remote", "ref", "fleet_queue"}


class RecipeFile(Value, frozen=True, kw_only=True):
    description: str
    level: Level
    every: str | None = None
    cron: str | None = None
    source: Source | None = None
    fetch: str | None = None
    playbooks: tuple[str, ...] = ("playbook.md",)
    # No new work begins while this many of the loop's pull requests are open.
    max_open: Annotated[int, Meta(gt=0)] = 1
    verify: bool = False
    # What `--set` may change, with the defaults, and those that may not stay empty.
    settings: dict[str, str] = {}
    required: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)


class Recipe(Value, frozen=True):
    name: str
    folder: str
    shipped: bool
    terms: RecipeFile
    playbook: str


def read_recipe(path: Path) -> Recipe:
    folder, terms = path.parent, checked(read_toml(path), RecipeFile, str(path))
    try:
        _check(folder.name, terms)
        playbook = "\n\n".join(_playbook(folder, name) for name in terms.playbooks)
    except UsageError as error:
        raise UsageError(f"{path}: {error.message}", error.hint) from None
    return Recipe(folder.name.lower(), str(folder), folder.parent == SHIPPED, terms, playbook)


def _check(name: str, terms: RecipeFile) -> None:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a recipe", "Use letters, digits and hyphens.")
    if bool(terms.source) == bool(terms.fetch):
        raise UsageError("a recipe has either `source` or `fetch`")
    if not terms.playbooks:
        raise UsageError("a recipe needs a playbook")
    if unknown := set(terms.required) - terms.settings.keys():
        raise UsageError(f"{min(unknown)} is required, but is not in [settings]")
    if refused := USERS_OPTIONS & terms.options.keys():
        hint = "It reaches past the recipe's level, so take it out."
        raise UsageError(f"a recipe cannot have `{min(refused)}`", hint)
    timing(terms.every, terms.cron, "UTC")


def timing(every: str | None, cron: str | None, zone: str) -> schedule.Timed:
    if bool(every) == bool(cron):
        raise UsageError("give either `every` or `cron`")
    timed = schedule.Every(seconds_in(every)) if every else schedule.Cron(cron or "", zone)
    schedule.check(timed)
    return timed


def _playbook(folder: Path, name: str) -> str:
    if not (path := file_named(folder, name)):
        raise UsageError(f"there is no playbook {name!r} beside it")
    if not (text := read_markdown(path).strip()):
        raise UsageError(f"{name} is empty")
    return text


def list_recipes(home: Path) -> Discovered[Recipe]:
    """Reads every recipe. One in the home hides the shipped one of its name, even if broken."""
    files = (file_named(folder, FILE_NAME) for folder in folders(home).values())
    return collect(filter(None, files), read_recipe)


def folders(home: Path) -> dict[str, Path]:
    return {each.name.lower(): each for each in (*entries(SHIPPED), *entries(home / FOLDER))}


def folder_named(home: Path, name: str) -> Path:
    known = folders(home)
    if not (folder := known.get(name.strip().lower())):
        raise UsageError(f"there is no recipe {name!r}", suggestion(name, known))
    return folder


def recipe_named(home: Path, name: str) -> Recipe:
    folder = folder_named(home, name)
    return read_recipe(file_named(folder, FILE_NAME) or folder / FILE_NAME)


def install(home: Path, source: str, name: str | None = None, *, replace: bool = False) -> Recipe:
    """Copies a recipe into the home from a folder or a git URL. `name` chooses among several."""
    with staging(home / FOLDER, "recipe") as scratch:
        top = Path(source).resolve()
        if not top.is_dir() or top.suffix == ".git":
            top = clone_into(source, scratch, "recipe")
        files = (path for path in sorted(top.rglob("*")) if path.name.lower() == FILE_NAME)
        recipe = choose_one(collect(files, read_recipe), "recipe", FILE_NAME, source, name)
        copy = scratch / ".copy" / recipe.name
        shutil.copytree(recipe.folder, copy, ignore=_left_behind)
        if linked := [n for n in (FILE_NAME, *recipe.terms.playbooks) if not file_named(copy, n)]:
            raise UsageError(f"{linked[0]} is a link, and none is copied", "Put the file there.")
        move_in(copy, scratch, recipe.name, replace=replace)
    return recipe_named(home, recipe.name)


def _left_behind(folder: str, names: list[str]) -> list[str]:
    """Names what is not copied. A link could lead from the home to a secret."""
    return [name for name in names if name == ".git" or Path(folder, name).is_symlink()]


def editable(home: Path, name: str) -> Path:
    """Returns the recipe's folder in the home. A shipped one is copied there first."""
    if (folder := folder_named(home, name)).parent == SHIPPED:
        return Path(install(home, str(folder)).folder)
    return folder


def remove(home: Path, name: str) -> Path:
    if (folder := folder_named(home, name)).parent == SHIPPED:
        hint = f"`treadle loop remove {folder.name}` removes a loop that was made from it."
        raise UsageError(f"{folder.name} comes with Treadle", hint)
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    else:
        shutil.rmtree(folder)
    return folder
