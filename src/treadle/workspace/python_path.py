"""Which of a worktree's source folders must come first, or Python would import other code."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.workspace import dependencies
from treadle.workspace.working_copy import translate


def source_folders(
    projects: Sequence[Path],
    moves: Mapping[str, str],
    env: Mapping[str, str],
    copies: Iterable[Path] = (),
) -> list[str]:
    """`projects` begins with the top of the worktree. `copies` are what it has just been given."""
    top = projects[0]

    def moved(path: Path) -> Path:
        return Path(translate(os.path.realpath(path), moves))

    def ours(path: Path) -> bool:
        return moved(path).is_relative_to(top) and moved(path).is_dir()

    venvs = filter(dependencies.is_venv, copies)
    own = [site for venv in venvs for site in dependencies.sites_of(venv)]
    others = [site for site in dependencies.sites_in_reach(env) if moved(site) == site]
    in_place = (Path(old) for old, new in moves.items() if old == new)
    others += [site for path in in_place for site in dependencies.sites_of(path)]
    folders = []
    for site in (*own, *others):
        editable = dependencies.editable_sources(site, ours)
        folders += [moved(path) for path in editable if not path.is_relative_to(top)]
        built = map(moved, filter(ours, dependencies.installed_from(site)))
        for source, copy in dependencies.installed_copies(site, [*projects, *built]):
            if site in own and dependencies.is_compiled(copy):
                dependencies.link_modules(source, copy)
            else:
                folders.append(source.parent)
    return list(dict.fromkeys(map(str, folders)))
