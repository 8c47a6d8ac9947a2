"""Makes a worktree a working copy of its source: submodules, ignored files and environments.

Copies are made in a staging folder and then moved in, and the record is written last. So after a
crash it all begins again, and nothing that is in the worktree is ever overwritten.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from treadle.util.files import MIN_FREE_BYTES, digest, remove_trees
from treadle.workspace.disposable import holds_dependencies, is_venv
from treadle.workspace.git import Git, open_checkout
from treadle.workspace.locks import locked
from treadle.workspace.worktrees import copying, ignored, python_env, submodules
from treadle.workspace.worktrees.copying import Survey
from treadle.workspace.worktrees.ignored_sync import SPARES, part_signatures, reuse_spares
from treadle.workspace.worktrees.working_copy import ENVIRONMENTS, WorkingCopy, translate
from treadle.workspace.worktrees.worktree import OWN_NAMES, Worktree

DENIED = "a rule denies reading it"
# Is told how many files have been copied, and of how many. It stops the work by raising.
Progress = Callable[[int, int], None]
MANIFESTS = (
    "package.json",
    "pnpm-workspace.yaml",
    "pyproject.toml",
    "requirements*.txt",
    "Cargo.toml",
    "go.mod",
    "go.work",
    "Gemfile",
    "Makefile",
)
_UPWARDS = re.compile(rb"(?:\.\./)+[\w@][\w.@+-]*")


def populate(
    worktree: Worktree,
    cwd: Path,
    env: Mapping[str, str],
    denied: Iterable[str],
    show: Progress,
    commands: str = "",
) -> WorkingCopy:
    """Copies in what the worktree lacks, except what is `denied`, unless that has been done.

    `cwd` is where the session works in it. `commands` has the text of its checks, which may name
    what lies beside the project.
    """
    with ExitStack() as stack:
        lock = stack.enter_context(locked(worktree.copy_lock))
        if (copy := worktree.copy) is None:
            plan = _Populator(worktree, cwd, env, denied, lock)
            if plan.parent:
                # Only taking its spares changes the parent. Copies are made side by side.
                only_reads = not (plan.parent.folder / SPARES).exists()
                stack.enter_context(locked(plan.parent.copy_lock, shared=only_reads))
            copy = _with_sources(plan.carry_out(show, commands), worktree, cwd, env)
            worktree.record(copy := replace(copy, given_at=time.time_ns()))
        return copy


def refresh(worktree: Worktree, cwd: Path, env: Mapping[str, str]) -> None:
    """Works out Python's path again: the project may have been installed, or Python changed."""
    with locked(worktree.copy_lock):
        if (copy := worktree.copy) and (new := _with_sources(copy, worktree, cwd, env)) != copy:
            worktree.record(new)


def _with_sources(
    copy: WorkingCopy, worktree: Worktree, cwd: Path, env: Mapping[str, str]
) -> WorkingCopy:
    projects = list(dict.fromkeys([worktree.path, cwd]))
    folders = [each for project in projects for each in project.iterdir()]
    folders += [worktree.path / path for path in copy.brought]
    folders += worktree.folder.glob(f"{ENVIRONMENTS}/*/*")
    sources, links = python_env.find_sources(projects, copy.moves, env, filter(is_venv, folders))
    return replace(
        copy,
        python_path=tuple(dict.fromkeys([*copy.python_path, *sources])),
        brought=tuple(dict.fromkeys([*copy.brought, *links])),
    )


class _Populator:
    def __init__(
        self,
        worktree: Worktree,
        cwd: Path,
        env: Mapping[str, str],
        denied: Iterable[str],
        lock: int,
    ) -> None:
        self.worktree, self.env, self.lock = worktree, env, lock
        self.top, self.source = worktree.path, worktree.source
        self.home = worktree.folder.parents[1]
        self.projects = list(dict.fromkeys([self.top, cwd]))
        self.parent = Worktree.around(self.home, self.source)
        self.inherited = (self.parent and self.parent.copy) or WorkingCopy()
        # The user's checkout, from which this and any worktrees in between were made.
        self.user = self.source
        while (between := Worktree.around(self.home, self.user)) and (origin := between.origin):
            self.user = origin
        self.git, self.own_git = open_checkout(self.source, lock), open_checkout(self.top, lock)
        everywhere = self.git.list_checkouts()
        users = [each for each in everywhere if not Worktree.around(self.home, each)]
        # A repository of dotfiles has a whole home in it, which is no project to copy or to hide.
        self.checkouts = [each for each in users if not Path.home().resolve().is_relative_to(each)]
        self.skip = {str(self.home): "", **dict.fromkeys(map(str, everywhere), "another checkout")}
        self.skip |= dict.fromkeys(denied, DENIED)
        self.skip.pop(str(self.source), None)
        self.left_out: dict[str, str] = {}
        self.moves: dict[str, str] = {}

    def carry_out(self, show: Progress, commands: str) -> WorkingCopy:
        found = dict(submodules.check_out(self.source, self.top, self.lock))
        inner = [str(path.relative_to(self.top)) for path, why in found.items() if not why]
        self.left_out |= {str(p.relative_to(self.top)): why for p, why in found.items() if why}
        entries, uncommitted = self._entries(inner)
        managed = None if self.parent else self._managed_venv()
        targets = {self.source / path: self.top / path for path in entries}
        above = None if self.parent else node_modules_above(self.source)
        targets |= self._environments(list(targets), list(filter(None, [managed, above])))
        targets = self._bring(targets, show)
        brought = [str(to.relative_to(self.top)) for to in targets.values() if self._inside(to)]
        self._ignore_folders(brought)
        beside = tuple(self._link_neighbours(above, commands))
        venvs = [path for path in targets if is_venv(path) and not self.parent]
        active = str(managed or self.env.get("VIRTUAL_ENV", ""))
        copy = WorkingCopy(
            start=Git(self.top).text("rev-parse", "HEAD"),
            checkouts=tuple(map(str, self.checkouts)),
            moves=self.moves,
            brought=tuple(brought),
            left_out=self.left_out,
            uncommitted=() if self.parent else tuple(uncommitted),
            # A git hook may name the Python of the user's own environment.
            readable=(*self.inherited.readable, *map(str, venvs), *self._still_in_use()),
            activate=translate(self.inherited.activate or active, self.moves),
            python_path=tuple(translate(at, self.moves) for at in self.inherited.python_path),
            neighbours=beside,
        )
        return replace(copy, installed=part_signatures(self.worktree))

    def _inside(self, path: Path) -> bool:
        return path.is_relative_to(self.top)

    def _entries(self, inner: list[str]) -> tuple[list[str], list[str]]:
        """Lists what the source ignores and the worktree can take, and what is uncommitted."""
        is_project = self.parent or self.source in self.checkouts
        entries, uncommitted = ignored.status(self.git) if is_project else ([], [])
        for path in inner:
            if (self.source / path / ".git").exists():
                theirs, _ = ignored.status(open_checkout(self.source / path, self.lock))
                entries += [f"{path}/{each}" for each in theirs]
        entries = list(dict.fromkeys([*entries, *self.inherited.brought]))
        named = ignored.included(self.git, self.user / ignored.INCLUDE_FILE)
        known = set(entries)
        self.always = {path for path in named if not is_project or ignored.within(path, known)}
        self.always |= {path for path in entries if ignored.within(path, set(named))}
        entries += [] if is_project else named
        listed = self.own_git.fields("ls-files", "-z")
        tracked = {*listed, *(str(up) for at in {*map(os.path.dirname, listed)} for up in _up(at))}
        return [path for path in entries if path not in tracked and self._fits(path)], uncommitted

    def _fits(self, path: str) -> bool:
        source, folder = self.source / path, (self.top / path).parent
        for each in (self.source / up for up in _up(path)):
            if str(each) in self.skip:
                self._leave_out(each, self.skip[str(each)])
                return False
        nearest = next(up for up in _up(folder) if os.path.lexists(up))
        unlinked = all(os.path.realpath(each) == str(each) for each in (folder, source.parent))
        return os.path.lexists(source) and unlinked and nearest.is_dir()

    def _leave_out(self, path: Path, why: str) -> None:
        if why:
            self.left_out[str(path).removeprefix(f"{self.source}/")] = why

    def _managed_venv(self) -> Path | None:
        folders = [self.source / each.relative_to(self.top) for each in reversed(self.projects)]
        if self.env.get("VIRTUAL_ENV") or any(is_venv(at / ".venv") for at in folders):
            return None
        return next(filter(None, (python_env.managed_venv(at, self.env) for at in folders)), None)

    def _environments(self, entries: list[Path], known: list[Path]) -> dict[Path, Path]:
        """Chooses where the copies go of the dependencies that live outside the project."""
        own = self.worktree.folder / ENVIRONMENTS
        if self.parent:
            found = (self.parent.folder / ENVIRONMENTS).glob("*/*")
            real = (path for path in found if path.resolve() == path)
            return {path: own / path.parent.name / path.name for path in real}
        linked = [path for path in entries if path.is_symlink()]
        named = [*python_env.named_venvs(self.env), *known, *linked]
        denied = (path for path, why in self.skip.items() if why == DENIED)
        closed = (str(self.source), str(self.home), *denied)
        targets = {}
        for spelt, path in ((each, Path(os.path.realpath(each))) for each in named):
            if holds_dependencies(path) and not any(map(path.is_relative_to, closed)):
                targets[path] = own / digest(path, 8) / path.name
                if spelt not in linked:
                    self.moves[str(spelt)] = str(targets[path])
        return targets

    def _bring(self, targets: dict[Path, Path], show: Progress) -> dict[Path, Path]:
        """Copies each source to its target. Returns those that the worktree has afterwards."""
        staging = self.worktree.staging
        remove_trees(staging)
        # An earlier run may have linked to what it lacked, and that is out of reach now.
        for source, target in targets.items():
            if target.is_symlink() and target.resolve() == source:
                target.unlink()
        present = {source: to for source, to in targets.items() if os.path.lexists(to)}
        missing = {source: to for source, to in targets.items() if source not in present}
        present |= reuse_spares(self.parent, self.worktree, missing) if self.parent else {}
        wanted = self._within_limits({at: to for at, to in missing.items() if at not in present})
        present |= {Path(found.path): to for found, to in wanted}
        self._set_moves(targets, present)

        staged = [(found, staging / to.relative_to(self.worktree.folder)) for found, to in wanted]
        total, done = sum(found.files for found, _ in wanted), 0

        def progress(files: int) -> None:
            nonlocal done
            show(done := done + files, total)

        try:
            failures = copying.copy(staged, self.lock, progress)
        except copying.DiskFull:
            remove_trees(staging)
            raise
        for folder, said in failures.items():
            self._leave_out(Path(folder), f"not all of it could be copied: {said}")
        copying.relocate(staged, self.source, self.moves)
        for (_, copied), (_, target) in zip(staged, wanted, strict=True):
            if os.path.lexists(copied):
                target.parent.mkdir(parents=True, exist_ok=True)
                copied.rename(target)
        remove_trees(staging)
        return present

    def _within_limits(self, targets: dict[Path, Path]) -> list[tuple[Survey, Path]]:
        surveys = {path: copying.survey(path, self.skip) for path in targets}
        always = {self.source / path for path in self.always}
        bounded = {str(path): found for path, found in surveys.items() if path not in always}
        # To leave everything out would fail every check, long after there is room again.
        if (free := shutil.disk_usage(self.top).free) < MIN_FREE_BYTES and surveys:
            raise copying.DiskFull(self.top)
        for name, why in ignored.too_large(bounded, free):
            self._leave_out(entry := Path(name), why)
            del surveys[entry]
            for part in (path for path in always if path.is_relative_to(entry)):
                if self._fits(str(inside := part.relative_to(self.source))):
                    surveys[part] = copying.survey(part, self.skip)
                    targets[part] = self.top / inside
        for path in (path for found in surveys.values() for path in found.skipped):
            self._leave_out(Path(path), self.skip[path])
        return [(found, targets[path]) for path, found in surveys.items()]

    def _set_moves(self, wanted: dict[Path, Path], present: dict[Path, Path]) -> None:
        outside = {str(at): str(to) for at, to in present.items() if not self._inside(to)}
        moves = {old: new for old, new in self.moves.items() if new in outside.values()} | outside
        for checkout in self.checkouts:
            moves |= dict.fromkeys(_spellings(checkout, self.env), str(self.top))
            moves[f"{checkout}/.git"] = f"{checkout}/.git"
        moves |= {str(self.source): str(self.top)} if self.parent else {}
        # Dependencies that were too large to copy are used where they are.
        for path in wanted.keys() - present.keys():
            if holds_dependencies(path) and not self.parent:
                moves[str(path)] = str(path)
        if any(self.home.is_relative_to(checkout) for checkout in self.checkouts):
            moves[str(self.home)] = str(self.home)
        before = self.inherited.moves.items()
        self.moves = moves | {o: n if o == n else translate(n, moves) for o, n in before}

    def _still_in_use(self) -> Iterator[str]:
        unmoved = (old for old, new in self.moves.items() if old == new)
        return (path for path in unmoved if holds_dependencies(Path(path)))

    def _ignore_folders(self, brought: list[str]) -> None:
        """Has git ignore the copied folders whose rule was never committed."""
        listing = ("ls-files", "-z", "-o", "--exclude-standard", "--directory")
        for path in set(self.own_git.fields(*listing) if brought else ()):
            folder = self.top / path
            if path.removesuffix("/") in brought and path.endswith("/"):
                (folder / ".gitignore").unlink(missing_ok=True)
                (folder / ".gitignore").write_text("*\n")

    def _link_neighbours(self, above: Path | None, commands: str) -> Iterator[str]:
        """Makes links beside the worktree, so that a path that leaves it leads where it did."""
        folder = self.projects[-1].relative_to(self.top)
        named = path_dependencies(self.own_git, self.user, folder, commands)
        wanted = {at.name: self.moves.get(str(at), str(at)) for at in named}
        for path in (*map(Path, self.inherited.neighbours), *filter(None, [above])):
            wanted[path.name] = translate(os.path.realpath(path), self.moves)
        for name, target in wanted.items():
            link = self.worktree.folder / name
            if name in OWN_NAMES:
                self.left_out[f"../{name}"] = "the worktree has a file of that name beside it"
            else:
                link.unlink(missing_ok=True)
                link.symlink_to(target)
                yield str(link)


def _up(path: Path | str) -> tuple[Path, ...]:
    return (Path(path), *Path(path).parents)


def _spellings(checkout: Path, env: Mapping[str, str]) -> set[str]:
    """Returns the checkout's path, and each that the variables use for it through a link."""
    paths = {each for value in env.values() for each in value.split(os.pathsep)}
    folders = {up for path in paths if os.path.isabs(path) and len(path) < 4096 for up in _up(path)}
    return {str(each) for each in (checkout, *folders) if os.path.realpath(each) == str(checkout)}


def path_dependencies(git: Git, checkout: Path, folder: Path, commands: str) -> list[Path]:
    """Finds the folders beside the user's `checkout` that are named as in `../lib`.

    The manifests in `git` count, and the `commands` that run in `folder`, a path from its top.
    """
    names = git.fields("ls-files", "-z", "--", *(f":(glob)**/{each}" for each in MANIFESTS))
    paths = [Path(name).parent / path for name in names for path in _paths_in(git.folder / name)]
    paths += [folder / os.fsdecode(path) for path in _UPWARDS.findall(os.fsencode(commands))]
    folders = dict.fromkeys(Path(os.path.normpath(checkout / path)) for path in paths)
    return [at for at in folders if at.parent == checkout.parent and at != checkout and at.is_dir()]


def _paths_in(manifest: Path) -> Iterator[str]:
    with suppress(OSError):
        if manifest.is_file():
            yield from map(os.fsdecode, _UPWARDS.findall(manifest.read_bytes()))


def node_modules_above(checkout: Path) -> Path | None:
    """Finds the modules that Node uses for a project with none, such as one inside a checkout."""
    if (checkout / "node_modules").exists() or not (checkout / "package.json").exists():
        return None
    return next(filter(os.path.isdir, (each / "node_modules" for each in checkout.parents)), None)
