"""Puts recipes into the home, and takes them out. Nothing of theirs runs."""

import os
import shutil
import tempfile
from pathlib import Path

from treadle.core.errors import UsageError
from treadle.loops.recipes import catalog
from treadle.loops.recipes.catalog import FILE_NAME, FOLDER, SHIPPED, Recipe
from treadle.settings.documents import collect
from treadle.settings.installing import cloned
from treadle.settings.reading import suggestion


def install(home: Path, source: str, name: str | None = None, *, replace: bool = False) -> Recipe:
    """`source` is a folder or a git URL. `name` chooses among several recipes there."""
    try:
        (home / FOLDER).mkdir(parents=True, exist_ok=True)
        # Beside the target, so that the recipe arrives whole, by a rename.
        with tempfile.TemporaryDirectory(prefix=".", dir=home / FOLDER) as scratch:
            top = Path(source).resolve()
            if not top.is_dir() or top.suffix == ".git":
                top = cloned(source, Path(scratch), "recipe")
            recipe = _choose(top, source, name)
            target, copy = home / FOLDER / recipe.name, Path(scratch, ".copy")
            shutil.copytree(recipe.folder, copy, ignore=_left_behind)
            if os.path.lexists(target):
                if not replace:
                    raise UsageError(f"{recipe.name} is already installed", "--force replaces it.")
                target.rename(Path(scratch, ".replaced"))
            copy.rename(target)
    except OSError as error:
        raise UsageError(f"cannot install the recipe: {error}") from None
    return catalog.recipe_named(home, recipe.name)


def _left_behind(folder: str, names: list[str]) -> list[str]:
    """A link could lead from the home to a secret."""
    return [name for name in names if name == ".git" or Path(folder, name).is_symlink()]


def _choose(top: Path, source: str, name: str | None) -> Recipe:
    files = (path for path in sorted(top.rglob("*")) if path.name.lower() == FILE_NAME)
    found, problems = collect(files, catalog.read_recipe)
    if not found:
        raise UsageError(f"{source} has no usable {FILE_NAME}", "\n  ".join(problems))
    if name is None and len(found) > 1:
        raise UsageError(f"{source} has {len(found)} recipes", f"Name one: {', '.join(found)}.")
    if name is not None and name.casefold() not in found:
        raise UsageError(f"{source} has no recipe {name!r}", suggestion(name, found))
    return found[name.casefold() if name else next(iter(found))]


def editable(home: Path, name: str) -> Path:
    """The recipe's folder in the home. A shipped one is copied there first."""
    if (folder := catalog.folder_named(home, name)).parent == SHIPPED:
        return Path(install(home, str(folder)).folder)
    return folder


def remove(home: Path, name: str) -> Path:
    if (folder := catalog.folder_named(home, name)).parent == SHIPPED:
        hint = f"`treadle loop remove {folder.name}` removes a loop that was made from it."
        raise UsageError(f"{folder.name} comes with Treadle", hint)
    folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    return folder
