"""Works out all that a run in a copy can reach outside it."""

import os
import re
from collections.abc import Iterator, Mapping
from glob import escape
from pathlib import Path

from treadle.core.grant import Ceiling, Seal
from treadle.evals.isolation import toolchains
from treadle.evals.isolation.dependencies import is_built
from treadle.evals.isolation.scrub import given_to
from treadle.evals.isolation.traces import Traces
from treadle.evals.task import EvalTask
from treadle.jobs.sandbox import caches, temp_folders
from treadle.sandbox.seal import STORES
from treadle.util.files import list_folder, under
from treadle.workspace.disposable import is_venv
from treadle.workspace.git import Git
from treadle.workspace.worktrees import python_env
from treadle.workspace.worktrees.working_copy import WorkingCopy
from treadle.workspace.worktrees.worktree import Worktree

# The parts of Cargo's folder that a build reads.
CARGO_PARTS = ("registry", "git", "config", "config.toml")
_PATH = re.compile(r"(?<![\w.$}-])~?/[^\s'\";:&|<>()]+")


def ceiling_for(
    task: EvalTask, worktree: Worktree, traces: Traces, env: Mapping[str, str], listings: Path
) -> Ceiling:
    """Returns the restrictions of a run there. `listings` is a folder to cache searches in."""
    home = worktree.folder.parents[1]
    record = worktree.copy or WorkingCopy()
    common = str(Git(Path(task.repository)).common_folder())
    named = (task.repository, common, *record.checkouts, *task.hidden, str(home))
    closed = tuple(Path(os.path.realpath(each)) for each in named)
    installed = given_to(worktree)
    venvs = list(filter(is_venv, installed))

    downloads = caches.find(env, ())
    stores = [at for each in downloads for at in _store_parts(each, task.cwd(worktree.path))]
    programs = [*(venv / "bin/python" for venv in venvs), *_named_programs(task, env)]
    linked = (*map(Path, record.neighbours), *_linked(venvs, installed))
    # A check may name `../build`, which was made from the checkout.
    others = [Path(os.path.realpath(path)) for path in linked if not is_built(path)]
    folders = [*stores, *others]
    visible = toolchains.visible(record.environment(env), programs, folders, closed)
    # Dependencies that were too large to copy.
    visible += map(Path, record.readable)

    hidden = [*closed, *map(Path, toolchains.NOT_SYSTEM)]
    hidden += traces.by_name(visible, listings)
    hidden += traces.by_content([path for path in others if under(path, tuple(visible))])
    unneeded = [each.path for each in downloads if not set(each.kind.variables) & set(STORES)]
    hidden += [path for path in unneeded if under(path, tuple(visible))]
    hidden += [Path(each) for folder in temp_folders.shared() for each in list_folder(folder)]
    telling = [name for name, value in env.items() if traces.fix.is_in(os.fsencode(value))]
    seal = Seal(
        tuple(map(str, visible)),
        tuple(map(str, dict.fromkeys(hidden))),
        patch_only=bool(task.fix.strip()),
    )
    return Ceiling(offline=True, seal=seal, mcp_servers=(), withheld=tuple(map(escape, telling)))


def _store_parts(cache: caches.Cache, cwd: Path) -> list[Path]:
    """Lists what a build reads in a cache. Cargo and Go keep dependencies nowhere else."""
    variable = next((name for name in cache.kind.variables if name in STORES), None)
    if not (variable and uses_store(variable, cwd)):
        return []
    return (
        [cache.spelt / name for name in CARGO_PARTS] if variable == "CARGO_HOME" else [cache.spelt]
    )


def uses_store(variable: str, cwd: Path) -> bool:
    names = (f"{depth}{STORES[variable]}" for depth in ("", "*/"))
    above = any((up / STORES[variable]).exists() for up in cwd.parents)
    return above or any(any(cwd.glob(name)) for name in names)


def _named_programs(task: EvalTask, env: Mapping[str, str]) -> Iterator[Path]:
    user = env.get("HOME", "")
    for word in _PATH.findall(re.sub(r"\$HOME\b|\$\{HOME\}", "~", " ".join(task.until))):
        path = Path(user + word[1:] if word.startswith("~") else word)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            yield path


def _linked(venvs: list[Path], installed: list[Path]) -> Iterator[Path]:
    """Yields the other projects that are installed from their own folders, as by `npm link`."""
    for site in (site for venv in venvs for site in python_env.sites_of(venv)):
        yield from python_env.editable_sources(site, os.path.isdir)
    for modules in (path for path in installed if path.name == "node_modules"):
        packages = (*modules.glob("[!.]*"), *modules.glob("@*/*"))
        yield from (Path(os.path.realpath(path)) for path in packages if path.is_symlink())
