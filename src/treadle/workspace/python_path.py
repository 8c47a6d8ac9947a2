"""Which of a worktree's source folders must come first, or Python would import other code."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from treadle.workspace import dependencies
from treadle.workspace.working_copy import translate

SOURCE_FOLDERS = ("", "src", "lib", "python")
NO_PACKAGES = ("test", "tests", "setup", "conftest", "docs", "examples")
# A project with one of these may have to be built before its sources can be imported.
NATIVE = ("Cargo.toml", "CMakeLists.txt", "meson.build")
NATIVE_SUFFIXES = ("c", "cc", "cpp", "pyx")


class Sources(NamedTuple):
    folders: list[str]
    # The links that were made in them to compiled modules, from the top of the worktree.
    links: list[str]


def arrange(
    projects: Sequence[Path],
    moves: Mapping[str, str],
    env: Mapping[str, str],
    venvs: Iterable[Path],
) -> Sources:
    """`projects` begins with the top of the worktree, and `venvs` are its own."""
    top = projects[0]

    def moved(path: Path) -> Path:
        return Path(translate(os.path.realpath(path), moves))

    def ours(path: Path) -> bool:
        return moved(path).is_relative_to(top) and moved(path).is_dir()

    in_place = (Path(old) for old, new in moves.items() if old == new)
    sites = [site for each in (*venvs, *in_place) for site in dependencies.sites_of(each)]
    sites += [site for site in dependencies.sites_in_reach(env) if moved(site) == site]
    folders: list[Path] = []
    links: list[Path] = []
    is_installed = False
    for site in dict.fromkeys(sites):
        editable = list(dependencies.editable_sources(site, ours))
        # The original of an environment from outside can still be named by its path.
        is_installed |= bool(editable) and site.is_relative_to(top)
        folders += [moved(path) for path in editable if not path.is_relative_to(top)]
        built = map(moved, filter(ours, dependencies.installed_from(site)))
        for folder, name in (each for at in (*projects, *built) for each in _packages(at)):
            if (copy := site / name).exists() and copy.resolve() != folder / name:
                folders.append(folder)
                links += _link_compiled(copy, folder / name)
    if not (folders or is_installed):
        # The check may name a Python that we know nothing of.
        folders = [folder for project in projects for folder in _importable(project)]
    return Sources(
        list(dict.fromkeys(map(str, folders))), [str(link.relative_to(top)) for link in links]
    )


def _packages(project: Path) -> Iterator[tuple[Path, Path]]:
    """Each of a Python project's packages and modules, with the folder to import it from."""
    if not any((project / name).exists() for name in ("pyproject.toml", "setup.py")):
        return
    for folder in (project / name for name in SOURCE_FOLDERS):
        plain = [each.parent for each in folder.glob("*/__init__.py")]
        spaced = (each.parent for each in folder.glob("*/*/__init__.py"))
        for path in (
            *plain,
            *(each for each in spaced if each.parent not in plain),
            *folder.glob("*.py"),
        ):
            first = (name := path.relative_to(folder)).parts[0].removesuffix(".py")
            if first.isidentifier() and first not in (*NO_PACKAGES, *SOURCE_FOLDERS):
                yield folder, name


def _importable(project: Path) -> list[Path]:
    """The folder with its code, unless putting that first could break what works."""
    found: dict[Path, list[Path]] = {}
    for place, name in _packages(project):
        found.setdefault(place, []).append(name)
    folder = next((at for at in (project / "src", project) if at in found), None)
    if folder is None or any((project / name).exists() for name in NATIVE):
        return []
    places = [folder / name for name in found[folder]]
    is_native = any(any(at.rglob(f"*.{suffix}")) for at in places for suffix in NATIVE_SUFFIXES)
    shadows = any(
        name.parts[0].removesuffix(".py") in sys.stdlib_module_names for name in found[folder]
    )
    return [] if is_native or shadows else [folder]


def _link_compiled(copy: Path, source: Path) -> Iterator[Path]:
    """So that the source can stand in for the installed package, which alone has these."""
    for module in copy.rglob("*.so") if copy.is_dir() else ():
        link = source / module.relative_to(copy)
        if link.parent.is_dir() and link.parent.resolve() == link.parent:
            if not os.path.lexists(link):
                link.symlink_to(module)
            if link.is_symlink() and link.readlink() == module:
                yield link
