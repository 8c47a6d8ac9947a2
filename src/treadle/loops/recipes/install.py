"""Puts recipes into the home, and takes them out. Nothing of theirs runs."""

import shutil
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.loops.recipes import catalog
from treadle.loops.recipes.catalog import FILE_NAME, FOLDER, SHIPPED, Recipe
from treadle.settings.documents import collect, file_named
from treadle.settings.skill_install import chosen, cloned, move_in, staging


def install(home: Path, source: str, name: str | None = None, *, replace: bool = False) -> Recipe:
    """`source` is a folder or a git URL. `name` chooses among several recipes there."""
    with staging(home / FOLDER, "recipe") as scratch:
        top = Path(source).resolve()
        if not top.is_dir() or top.suffix == ".git":
            top = cloned(source, scratch, "recipe")
        files = (path for path in sorted(top.rglob("*")) if path.name.lower() == FILE_NAME)
        recipe = chosen(collect(files, catalog.read_recipe), "recipe", FILE_NAME, source, name)
        copy = scratch / ".copy" / recipe.name
        shutil.copytree(recipe.folder, copy, ignore=_left_behind)
        if linked := [n for n in (FILE_NAME, *recipe.terms.playbooks) if not file_named(copy, n)]:
            raise UsageError(f"{linked[0]} is a link, and none is copied", "Put the file there.")
        move_in(copy, scratch, recipe.name, replace=replace)
    return catalog.recipe_named(home, recipe.name)


def _left_behind(folder: str, names: list[str]) -> list[str]:
    """A link could lead from the home to a secret."""
    return [name for name in names if name == ".git" or Path(folder, name).is_symlink()]


def editable(home: Path, name: str) -> Path:
    """The recipe's folder in the home. A shipped one is copied there first."""
    if (folder := catalog.folder_named(home, name)).parent == SHIPPED:
        return Path(install(home, str(folder)).folder)
    return folder


def remove(home: Path, name: str) -> Path:
    if (folder := catalog.folder_named(home, name)).parent == SHIPPED:
        hint = f"`treadle loop remove {folder.name}` removes a loop that was made from it."
        raise UsageError(f"{folder.name} comes with Treadle", hint)
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    else:
        shutil.rmtree(folder)
    return folder
