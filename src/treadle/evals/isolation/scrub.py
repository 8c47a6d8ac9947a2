"""Takes the traces of the answer out of a copy. The project's own code stands in for them."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from msgspec.structs import replace

from treadle.evals.isolation.fingerprint import content_of
from treadle.evals.isolation.traces import SITES, Traces, recorded
from treadle.sandbox.seal import OWN_STORES
from treadle.util.files import is_unlinked, remove_trees, under, write_whole
from treadle.workspace.disposable import PYTHON_CACHES, holds_dependencies
from treadle.workspace.worktrees import private_git
from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, WorkingCopy
from treadle.workspace.worktrees.worktree import Worktree

# What tools have made from the project's sources, and keep among its dependencies.
IN_NODE_MODULES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp", ".astro", ".mf")
MAX_DEPTH = 3
METADATA_SITE = f"{ENVIRONMENTS}/metadata/site"


def scrub(worktree: Worktree, traces: Traces, *, after_setup: bool) -> None:
    """Removes the traces of the answer from what the copy was given.

    What a set-up has built from the copy itself stays, though it has the project's name.
    """
    record = worktree.copy or WorkingCopy()
    roots = given_to(worktree)
    brought = [path for path in roots if worktree.path in path.parents]
    if after_setup:
        installed = [*_installed_in(brought, MAX_DEPTH), *roots[len(brought) :]]
        found = [*traces.by_name(installed), *traces.clones(brought)]
        own = [path for path in found if _is_built_from(path, worktree.path)]
        built = tuple(each for path in own for each in (path, *recorded(path)))
        found = [path for path in found if not under(path, built)]
    else:
        remove_trees(*(each for path in roots for each in _caches_in(path)))
        found = traces.by_name(roots)
    # This is done outside the sandbox, and a link may lead to the user's own files.
    for path in filter(is_unlinked, found):
        _replace(path, traces, worktree.path)
    remove_trees(*filter(is_unlinked, traces.by_content(roots)))
    # Such as those to the compiled modules of an installed copy.
    remove_trees(*(path for path in brought if path.is_symlink() and not path.exists()))
    left = tuple(path for path in record.brought if os.path.lexists(worktree.path / path))
    worktree.record(replace(record, brought=left))


def given_to(worktree: Worktree) -> list[Path]:
    """Lists all that was copied in or set up: first in the checkout, and then beside it."""
    brought = [worktree.path / path for path in (worktree.copy or WorkingCopy()).brought]
    # A set-up can have put a link in a folder's place.
    return list(filter(is_unlinked, [*brought, *worktree.folder.glob(f"{ENVIRONMENTS}/*/*")]))


def settle_history(worktree: Worktree) -> None:
    """Makes what a set-up changed a part of the one commit, and drops whatever it has fetched."""
    with worktree.git() as git:
        git.run("add", "--update")
        message = git.text("log", "-1", "--format=%B", "main")
        commit = git.text("commit-tree", "-m", message, git.text("write-tree"))
        kept = ("refs/heads/main", worktree.ref)
        refs = git.text("for-each-ref", "--format=%(refname)").split()
        moves = [f"delete {ref}\n" for ref in refs if ref not in kept]
        moves += [f"update {ref} {commit}\n" for ref in kept]
        git.run("symbolic-ref", "HEAD", worktree.ref)
        git.run("update-ref", "--no-deref", "--stdin", input=os.fsencode("".join(moves)))
        git.run("reflog", "expire", "--expire=all", "--all")
        git.run("gc", "--quiet", "--prune=now")
        remove_trees(worktree.folder / private_git.NAME)
    worktree.record(replace(worktree.copy or WorkingCopy(), start=commit))


def drop_unused_stores(worktree: Worktree) -> None:
    """Removes the package stores that the set-up left empty, so that the user's own serve."""
    stores = filter(is_unlinked, worktree.folder.glob(f"{OWN_STORES}/*"))
    remove_trees(*(store for store in stores if not any(store.glob("*/*/*"))))


def stand_in_for_metadata(worktree: Worktree, hidden: Iterable[Path]) -> None:
    """Gives Python the version and entry points of the project's installs outside the copy."""
    site = worktree.folder / METADATA_SITE
    remove_trees(site.parent)
    for path in (each for each in hidden if each.is_dir() and not (site / each.name).exists()):
        for name in ("METADATA", "PKG-INFO", "entry_points.txt", "top_level.txt"):
            if content := content_of(path / name):
                site.mkdir(parents=True, exist_ok=True)
                write_whole(site / path.name / name, content, sync=False)
        _strip(site / path.name)
    if site.exists() and (record := worktree.copy) and str(site) not in record.python_path:
        worktree.record(replace(record, python_path=(*record.python_path, str(site))))


def _installed_in(paths: Sequence[Path], depth: int) -> list[Path]:
    """Finds the folders of dependencies, also in one such as `.tox`."""
    folders = [path for path in paths if path.is_dir() and not path.is_symlink()]
    found = [path for path in folders if holds_dependencies(path) or path.name == "vendor"]
    inner = [each for path in folders if depth and path not in found for each in path.iterdir()]
    return found + (_installed_in(inner, depth - 1) if inner else [])


def _caches_in(path: Path) -> list[Path]:
    if path.is_symlink():
        return []
    if path.name == "node_modules":
        return [path / name for name in IN_NODE_MODULES]
    if holds_dependencies(path):
        return []
    walked = ((folder, names) for folder, names, _ in os.walk(path))
    return [Path(at, name) for at, names in walked for name in names if name in PYTHON_CACHES]


def _is_built_from(path: Path, top: Path) -> bool:
    """Whether it is the metadata of a package that was installed from the copy."""
    url = unquote(os.fsdecode(content_of(path / "direct_url.json")))
    return f'"file://{top}"' in url or f'"file://{top}/' in url


def _replace(path: Path, traces: Traces, top: Path) -> None:
    if traces.is_own_metadata(path):
        _strip(path)
        return
    remove_trees(path)
    if os.path.lexists(path):
        raise PermissionError(f"{path} may tell the answer, and cannot be removed")
    if (own := traces.node_package(path)) and own.is_dir():
        path.symlink_to(os.path.relpath(own, path.parent) if top in path.parents else own)
    site = next((up for up in path.parents[:2] if up.name in SITES), None)
    if site and (source := traces.project.modules.get(str(path.relative_to(site)))):
        write_whole(site / f"_{path.stem}_sources.pth", f"{source}\n", sync=False)


def _strip(metadata: Path) -> None:
    """Leaves the version and the entry points. A description may hold the list of changes."""
    for file in (metadata, metadata / "METADATA", metadata / "PKG-INFO"):
        if text := content_of(file):
            headers = re.split(rb"\r?\n(?:\r?\n|Description:)", text)[0]
            write_whole(file, headers + b"\n", sync=False)
    if metadata.is_dir():
        write_whole(metadata / "RECORD", "", sync=False)
        remove_trees(metadata / "SOURCES.txt")
        if b'"editable"' not in content_of(metadata / "direct_url.json"):
            remove_trees(metadata / "direct_url.json")
